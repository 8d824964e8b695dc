"""Finds the passes that make a wrong device right, for `gpuval cure`."""
