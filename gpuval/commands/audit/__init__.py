"""The Plan of `audit`: whether a shader gives the same on every GPU."""
