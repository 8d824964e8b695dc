"""Builds and carries out the Plan of `compare`, which sets devices against each other."""
