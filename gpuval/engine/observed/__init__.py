"""Measures which values of a shader are *observed*: changing one changes an output that is compared."""
