"""Works out what Vulkan allows for each output element, by running a copy whose results are moved at random.

To *move* a result is to add a random error to it, as large as Vulkan allows. A *liberty* is what Vulkan permits besides
rounding: to flush a denormal, to ignore the sign of a zero, or to assume that there is no NaN or infinity.

    copy = validated(RoundingCopy(flow, launch))  # once for each entry point; it costs one compile on a device
    spread = Spread(copy, pool.tracing(device), inputs, [(label, field), ...], launch)  # once for each input
    classed = spread[label, field].between(a, b)  # or .of(a); the arrays have the field's shape and type
    while classed.beyond.any() and spread.widen():  # more runs, before a value is called wrong
        classed = spread[label, field].between(a, b)

`classed.leeway` holds a Leeway for each element: EQUAL, ROUNDING, LIBERTY or BEYOND. `classed.wide` marks those that
are excused by a bound which nearly any value would meet. `between` asks whether rounding explains the difference
between two values, and `of` whether it explains one value, so `of` never says EQUAL.

The launch may be a JobBuilder or a StepLaunch. `Spread` takes any launch for which `Tracer.built_in` is the same as
for the copy's. Where a Job has several shaders (the steps of a script, or a user's vertex shader in a draw), rounding
in one reaches the outputs of the next, so move them all at once: `Spread(..., others=[(copy2, launch2), ...])`. For a
draw that the harness built, the JobBuilder comes first. Each label must be one that the Job reads back.

To judge two modules on one device, run the copy on that device and pass `bits=ONE_DEVICE` (from `precision`). Sampling
and rasterising are then the device's own, and the bound is much tighter. It holds for no other device's values.

The input must be one on which the shader is defined, and undefined elements are the caller's to leave
out. `validated` raises UnsupportedError, and `Spread` and `widen` raise TraceFailedError: the element is then unjudged.

The modules, from the shader's side to the host's:

    copy                                                             assembles the instruments
    operations, cooperative, interpolation, sampling                 the instruments
    outputs, positions                                               those for what goes to fixed function
    formulas, functions, sums, distribution, neighbours              the arithmetic that they emit
    lookup, level_of_detail                                          the samples that they emit
    mover, floats                                                    the pieces of both
    precision, float_modes, expressions, loop_sums                   what they ask about the original
    modes, images, texel_ranges, jobs, draw_state                    the parameters of each run
    spread, bounds, explanations, outcomes, own_bounds               run the copy, and judge values by its results
    texels                                                           the error that a stored value gains on top

Compares, `floor`, discards and integers follow from the moved values. Where a decision can tip, each outcome has a
tight bound of its own, and what lies between them is not allowed.

The copy runs on the `--reference` device, or else on setup's lavapipe, so that a faulty device does not widen its own
bounds. How a device samples and interpolates excuses nothing between two modules that both ran on it. So their
difference must also meet the bound that a copy gives on that device, with its own sampler and rasteriser.
"""
