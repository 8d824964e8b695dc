"""What a device gets wrong about floats, and whether a workaround cures it."""
