"""Carries out many checks: devices, processes and the journal."""
