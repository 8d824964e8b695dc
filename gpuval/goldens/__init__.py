"""Inputs and outputs kept for later: goldens, and the saved results that devices are compared by."""
