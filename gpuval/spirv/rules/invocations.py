"""Lists the rules on invocations that work together, on how often a shader runs, and on its inputs and outputs."""

from gpuval.spirv.rules.rule import Rule, RuleStatus, Text

INVOCATION_RULES = (
    # Workgroups and subgroups
    Rule(
        "All invocations of a workgroup must reach the same barrier together.",
        Text.SPIRV,
        ("OpControlBarrier",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.barriers.Barriers.find_uneven",),
        risk="Shipping shaders let invocations leave early, so it excuses no original, and only accuses a rewrite "
        "that brings it in.",
    ),
    Rule(
        "The halves of a split barrier must alternate, in uniform control flow, and they take some shared memory.",
        Text.ENVIRONMENT,
        (
            "VUID-RuntimeSpirv-OpControlBarrierArriveEXT-13558",
            "VUID-RuntimeSpirv-OpControlBarrierWaitEXT-13559",
            "VUID-RuntimeSpirv-OpControlBarrierWaitEXT-13560",
            "VUID-RuntimeSpirv-OpControlBarrierArriveEXT-13561",
            "VUID-RuntimeSpirv-OpControlBarrierArriveEXT-13562",
        ),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.pairs.unknown_effects.changes_affecting_unknown_effects",),
        risk="A change that could matter to them gets a doubt.",
    ),
    Rule(
        "A value from a lane that is inactive, or beyond the subgroup, is undefined.",
        Text.SPIRV,
        (
            "OpGroupNonUniformShuffle",
            "OpGroupNonUniformShuffleXor",
            "OpGroupNonUniformShuffleUp",
            "OpGroupNonUniformShuffleDown",
            "OpGroupNonUniformBroadcast",
        ),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.subgroups.AbsentLanes",),
    ),
    Rule(
        "A value from an inactive lane of a quad is undefined.",
        Text.SPIRV,
        ("OpGroupNonUniformQuadBroadcast", "OpGroupNonUniformQuadSwap"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.subgroups.AbsentLanes._emit_source",),
        risk="It is screened only in compute shaders.",
    ),
    Rule(
        "The first or last bit of an empty ballot is undefined, and so is a bit beyond the subgroup.",
        Text.SPIRV,
        ("OpGroupNonUniformBallotFindLSB", "OpGroupNonUniformBallotFindMSB", "OpGroupNonUniformBallotBitExtract"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.subgroups.AbsentLanes",),
        risk="Only `audit` looks for a bit beyond the subgroup.",
    ),
    Rule(
        "The lane to broadcast from, the distance of a rotation, and a ballot that is inverted, must be the same in "
        "all active lanes.",
        Text.SPIRV,
        ("OpGroupNonUniformBroadcast", "OpGroupNonUniformRotateKHR", "OpGroupNonUniformInverseBallot"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.uniform_operands.UniformOperands",),
        risk="It is screened in subgroups of this device's size.",
    ),
    Rule(
        "The lane to broadcast from in a quad must be the same in all active lanes of that quad.",
        Text.SPIRV,
        ("OpGroupNonUniformQuadBroadcast",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.uniform_operands.UniformOperands._differs_in_quad",),
    ),
    Rule(
        "A cluster must be no larger than the subgroup.",
        Text.SPIRV,
        ("OpGroupNonUniformIAdd",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.subgroups.AbsentLanes",),
    ),
    Rule(
        "The least or greatest of values that are all NaN is undefined.",
        Text.SPIRV,
        ("OpGroupNonUniformFMin", "OpGroupNonUniformFMax"),
        RuleStatus.NOT_CHECKED,
        risk="Such a result is excused only as any other NaN is.",
    ),
    Rule(
        "The size of a subgroup is the device's choice.",
        Text.INTERFACES,
        ("interfaces-builtin-variables-sgs",),
        RuleStatus.NOT_CHECKED,
        code=(
            "gpuval.pairs.subgroup_sizes.beyond_subgroup_size",
            "gpuval.engine.bounds.MeasuredBounds._subgroups_may_differ",
        ),
        risk="Between devices of different sizes, a difference in a shader that can tell the size is only a doubt. So "
        "is changed code for sizes that did not run. `audit` tries other sizes.",
    ),
    # Derivatives and helper invocations
    Rule(
        "A derivative or an implicit level of detail is undefined unless the whole quad computes it.",
        Text.SHADERS,
        ("shaders-derivative-operations",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.divergence.Divergence",),
        risk="Derivatives in compute shaders are not screened.",
    ),
    Rule(
        "A plain derivative may be fine or coarse, and a coarse one may come from either row or column of the quad.",
        Text.SHADERS,
        ("shaders-derivative-operations",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.interpolation.Interpolation.differentiate",
            "gpuval.instrument.coarse_derivatives.CoarseDerivatives",
        ),
        risk="A rewrite that needs a fine one and asks for a plain one is found in only three uses: with the pixel's "
        "parity, of a step, and of another derivative.",
    ),
    Rule(
        "A helper invocation, also one that was demoted, runs on. Only its stores have no effect.",
        Text.SHADERS,
        ("shaders-helper-invocations",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.helpers.HelperRecords",),
        risk="The helpers that fill a quad at a triangle's edge are not screened.",
    ),
    Rule(
        "In a helper invocation an atomic returns an undefined value, and subgroup operations may leave helpers out.",
        Text.SHADERS,
        ("shaders-helper-invocations",),
        RuleStatus.NOT_CHECKED,
        risk="A device may be blamed for a difference at a triangle's edge.",
    ),
    Rule(
        "After a demote, HelperInvocation is undefined unless its load is volatile.",
        Text.SPIRV,
        ("OpDemoteToHelperInvocation",),
        RuleStatus.NOT_CHECKED,
        risk="A shader that reads it is judged by what this driver gives.",
    ),
    # How often a shader runs
    Rule(
        "A vertex may be shaded more than once.",
        Text.SHADERS,
        ("shaders-vertex-execution",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.repeated_vertices.RepeatedVertices",),
    ),
    Rule(
        "A fragment may be shaded more than once, or not at all if a later one overwrites its results.",
        Text.FRAGMENT_OPERATIONS,
        ("fragops-shader",),
        RuleStatus.NOT_CHECKED,
        risk="What a fragment shader counts in a buffer is compared as if it ran once, so a device may be blamed for "
        "it.",
    ),
    Rule(
        "Where a fragment is shaded more than once, the device chooses which samples each invocation covers.",
        Text.FRAGMENT_OPERATIONS,
        ("fragops-shader", "fragops-shader-samplemask"),
        RuleStatus.NOT_CHECKED,
        risk="A device that shades each sample unasked may be blamed for the SampleMask that the shader reads.",
    ),
    # Inputs and outputs
    Rule(
        "A channel of a target that the shader does not write is undefined.",
        Text.INTERFACES,
        ("interfaces-fragmentoutput",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.unset_variables.UnsetVariables", "gpuval.harness.stages.targets._add_target"),
    ),
    Rule(
        "An output is undefined if its target's format has another numeric type, or cannot hold the integer.",
        Text.INTERFACES,
        ("interfaces-fragmentoutput",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.harness.resources.formats.widest_format",),
        risk="Generated targets always fit. In a format that a case or a script chose, a device may be blamed for it.",
    ),
    Rule(
        "A fragment's depth is undefined outside the viewport's range, unless it is clamped.",
        Text.FRAGMENT_OPERATIONS,
        ("fragops-depth",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.depth.DepthRange",),
    ),
    Rule(
        "With DepthGreater, DepthLess or DepthUnchanged, a device may test the depth early, trusting the shader to "
        "keep to that.",
        Text.SPIRV,
        ("Execution Mode",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.pairs.guarantees._check_modes",),
        risk="A shader that breaks the promise is not found. A rewrite that changes the mode gets a doubt.",
    ),
    Rule(
        "Each input of a fragment shader needs an output of the vertex shader that matches it.",
        Text.ENVIRONMENT,
        (
            "VUID-RuntimeSpirv-OpEntryPoint-08743",
            "VUID-RuntimeSpirv-OpEntryPoint-07754",
            "VUID-RuntimeSpirv-OpVariable-08746",
            "VUID-RuntimeSpirv-OpTypeVector-06816",
            "VUID-RuntimeSpirv-maintenance4-06817",
        ),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.harness.stages.primitives.vertex_module",),
        risk="A generated vertex shader always matches. A pair in a case or a script is run as it is.",
    ),
    Rule(
        "A primitive must name one layer, which the framebuffer has.",
        Text.INTERFACES,
        ("interfaces-builtin-variables-layer",),
        RuleStatus.NOT_CHECKED,
        risk="In a draw with the user's own vertex shader, a device may be blamed for the picture.",
    ),
    Rule(
        "A shader that writes the point size on one path must write it on all.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-maintenance5-09190",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.instrument.unset_variables.UnsetVariables",),
        risk="It is screened only as any other output that is left unwritten.",
    ),
    Rule(
        "The offset of interpolateAtOffset must be within the device's limits.",
        Text.ENVIRONMENT,
        (
            "VUID-RuntimeSpirv-Offset-06344",
            "VUID-RuntimeSpirv-Offset-06345",
            "VUID-RuntimeSpirv-Offset-06346",
            "VUID-RuntimeSpirv-Offset-06347",
        ),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.offsets.Offsets",),
        risk="The limits are the least that Vulkan allows a device. An offset that no input decides excuses no "
        "original.",
    ),
    Rule(
        "interpolateAtSample is undefined for a sample that does not exist.",
        Text.GLSL,
        ("InterpolateAtSample",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.offsets.Offsets",),
        risk="`audit` does not report it, and a sample that no input decides excuses no original.",
    ),
    Rule(
        "With several samples, an input is interpolated anywhere in its pixel, and with `centroid` anywhere that the "
        "primitive covers too.",
        Text.SHADERS,
        ("shaders-interpolation-decorations",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.interpolation.Interpolation._find_step",),
    ),
    Rule(
        "Arithmetic outside shaders, such as interpolation, need only be good to about 1 part in 100,000.",
        Text.FUNDAMENTALS,
        ("fundamentals-floating-point",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.interpolation.Interpolation._move_floats",),
    ),
)
