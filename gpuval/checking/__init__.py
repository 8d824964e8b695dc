"""The one flow from a Plan to its Results."""
