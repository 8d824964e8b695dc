"""Explains a confirmed difference, saves it as a bundle, and replays it."""
