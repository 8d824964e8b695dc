"""Says which output values are right: stored values, a script's expectations, or another device."""
