"""Keeps inputs and outputs for later: goldens, and the saved results that devices are compared by."""
