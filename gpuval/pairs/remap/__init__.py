"""Runs a rewrite on the original's resources, where the two declare them differently.

The rewrite's resources are matched to the original's. A *bridge* is then edited into the rewrite: it declares what the
original does, and hands each value to the rewrite's code in the form that this expects. So one Job serves both modules.
"""
