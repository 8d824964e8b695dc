"""The questions about constructs that drivers have miscompiled. Each file writes shaders, and their answers."""
