"""Finds values for a kernel's integer inputs that fit together, such as a width, a row pitch and a dispatch.

Such a set of values is a shape. `roles` reads from the code what each integer is for, and `shape` tries one shape on
the probe, a light instrumented copy. `fitting` mends a shape that races, `search` climbs to the best one, `variations`
and `parting` derive others from that, and `kernel` hands them to the explorer. docs/kernels.md tells the whole story.
"""
