"""Yields the scenarios of a check. Goldens, cases and bundles have their sources in their own packages."""
