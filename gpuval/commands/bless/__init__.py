"""Builds and carries out the Plan of `bless`, which records goldens."""
