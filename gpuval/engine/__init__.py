"""Runs scenarios on devices, judges their outputs, and records the facts in a Ledger."""
