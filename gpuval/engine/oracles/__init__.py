"""What says which value is right: stored values, a script's expectations, a reference, or other devices."""
