"""The external SPIR-V tools, and the shader files that they read."""
