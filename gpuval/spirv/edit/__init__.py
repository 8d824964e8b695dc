"""Editing a module while its analyses stay current."""
