"""Runs the flow from shader to verdict."""
