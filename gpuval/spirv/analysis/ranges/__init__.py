"""Proves which code cannot run, and which cannot change an output. `proofs.py` is the way in, and explains the rest."""
