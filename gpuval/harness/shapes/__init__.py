"""Finds values for a kernel's integer inputs that fit together, such as a width, a row pitch and a dispatch.

Such a set of values is a shape. `roles` reads from the code what each integer is for, and `shape` tries one shape on
the probe, a light instrumented copy. `fitting` mends a shape that races, `search` climbs to the best one, `variations`
and `parting` derive others from that, and `kernel` hands them to the explorer.

A shape is kept only if no two invocations write one element, no index is out of bounds, and every loop ends. Each
buffer is then made just long enough, so a rewrite that goes further is out of bounds.

The search climbs by coverage, which counts blocks and also loops that went round again, each label of a `switch`, both
outcomes of each compare, both sides of `min`, `max` and `clamp`, products of two numbers above 1, and quotients and
remainders that are not 0. It prefers three workgroups or more on each axis, extents that differ from each other, and a
last workgroup that is partly idle. Its budget counts runs, so a seed gives the same shapes everywhere.

Where the passes changed no code, the best shape is all that runs. Otherwise there follow:

- the shapes that reach each site, and those that reach other code;
- extents just under, at and over a tile or a workgroup, all aligned, and several times as long;
- images that are not square, and runtime arrays of different lengths;
- the shapes in which a site runs beside new code, or a probe of the rewrite uses other elements than the original's.
  They are sought among 400 at random, and in steps of 5% along each extent that changed code uses;
- loops that are thousands of iterations long, and arrays of offsets or lengths where data bounds a loop;
- other values for the constants that size things;
- one run of over 65,536 invocations, where changed code computes with integers and each invocation does little;
- the small integers of any meaning that every shader gets, such as 0.
"""
