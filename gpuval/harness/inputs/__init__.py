"""Chooses input values: generating, steering and shrinking."""
