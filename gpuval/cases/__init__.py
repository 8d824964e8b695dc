"""Tests that users write: TOML cases and AmberScript."""
