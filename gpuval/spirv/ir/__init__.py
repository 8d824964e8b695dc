"""A module as data: its binary form, instructions, types, constants and look-up tables."""
