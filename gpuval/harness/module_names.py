"""Names the modules of a generated Job. A Plan needs these names, and starts sooner without the rest of the harness."""

SHADER = "shader"  # the module under test
VERTEX = "vertex"  # the vertex shader that a fragment shader is drawn with
