"""What is added to a copy of a module to see how it runs: a file for each instrument.

A driver does not say which branch an invocation took, or that an index was out of bounds. So gpuval runs a copy of the
shader with code added that records such things. protocol.py shows how to write an instrument. Each copy is a list of
them:

- `Tracer` screens and steers inputs, and `RiskTracer` and `SubgroupTracer` do so for `audit`.
- `ShapeProbe` finds a kernel's shapes.
- `RoundingCopy` finds what Vulkan's rounding allows.
- `MutantCopy` finds which values are observed, and blames a site.
- `build_logging_copy` finds where two sides first part, and `build_muted_copy` which invocation wrote an element.
"""
