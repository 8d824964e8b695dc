"""Explains a difference: shrinks its inputs, blames a line, and saves it."""
