"""Phones and boards: adb, and the relay that runs on them."""
