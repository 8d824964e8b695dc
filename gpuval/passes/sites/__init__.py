"""Finds where a rewrite differs from its original."""
