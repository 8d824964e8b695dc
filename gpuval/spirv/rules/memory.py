"""Lists the rules on where a shader may read and write, and on what orders the accesses of two invocations."""

from gpuval.spirv.rules.rule import Rule, RuleStatus, Text

MEMORY_RULES = (
    # Bounds
    Rule(
        "An index must lie within its array, and an access within the range of its buffer.",
        Text.SHADERS,
        ("shaders-execution-memory-access-bounds",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.guards.Guards._check_chain",),
        risk="A load beyond a buffer's array spoils only the loaded value, even where robust access would not cover "
        "it.",
    ),
    Rule(
        "A dynamic index must lie within its vector.",
        Text.SPIRV,
        ("OpVectorExtractDynamic", "OpVectorInsertDynamic"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.guards.Guards._check_component",),
    ),
    Rule(
        "With robust access, a read beyond a buffer gives zero or any value from the buffer's memory.",
        Text.SHADERS,
        ("shaders-robust-buffer-access",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.outside_reads.OutsideReads",),
        risk="A read close to the end, which may then count as outside too, is taken to be defined.",
    ),
    Rule(
        "A texel that is read, also by an atomic, must lie within its image, with its layer, sample and level.",
        Text.IMAGES,
        ("images-reads",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.outside_reads.is_outside_image",),
    ),
    Rule(
        "A write outside an image is discarded, and so races with nothing.",
        Text.IMAGES,
        ("images-writes",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.accesses.AccessLog._emit_texel_address",),
    ),
    Rule(
        "A null pointer must not be followed, and two pointers that are subtracted must lead into one array.",
        Text.SPIRV,
        ("Null pointers", "OpPtrDiff"),
        RuleStatus.NOT_CHECKED,
        risk="The driver may crash, or a device be blamed for the result.",
    ),
    Rule(
        "A pointer must be as aligned as its access says.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-PhysicalStorageBuffer64-06315", "VUID-RuntimeSpirv-OpTypeUntypedPointerKHR-11166"),
        RuleStatus.NOT_CHECKED,
        risk="A rewrite that claims too much alignment may be `same` here, and fail on another device.",
    ),
    Rule(
        "A device address must lead into a buffer.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-PhysicalStorageBuffer64-11819",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.guards.Guards._refuse_forged_address", "gpuval.instrument.guards.Guards._check_chain"),
        risk="A shader that makes an address from an integer is `unsupported`.",
    ),
    Rule(
        "The offset of an access within a buffer must not wrap around 32 bits.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-None-10834",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.guards.Guards.check_runtime_index",),
    ),
    Rule(
        "Two variables may lead to the same memory, with a write, only if they are declared Aliased.",
        Text.SPIRV,
        ("Aliasing",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.pairs.guarantees.weakened_guarantees",),
        risk="Each binding gets memory of its own, so a rewrite that reorders accesses to aliased bindings is `same`. "
        "One that drops Aliased gets a doubt.",
    ),
    # Indices that must be uniform
    Rule(
        "An index into an array of descriptors must be the same throughout the draw or workgroup, or else the "
        "subgroup, unless it is decorated NonUniform and the capability is declared.",
        Text.ENVIRONMENT,
        (
            "VUID-RuntimeSpirv-UniformBufferArrayNonUniformIndexing-10134",
            "VUID-RuntimeSpirv-SampledImageArrayNonUniformIndexing-10135",
            "VUID-RuntimeSpirv-StorageBufferArrayNonUniformIndexing-10136",
            "VUID-RuntimeSpirv-StorageImageArrayNonUniformIndexing-10137",
            "VUID-RuntimeSpirv-InputAttachmentArrayNonUniformIndexing-10138",
            "VUID-RuntimeSpirv-UniformTexelBufferArrayNonUniformIndexing-10139",
            "VUID-RuntimeSpirv-StorageTexelBufferArrayNonUniformIndexing-10140",
            "VUID-RuntimeSpirv-subgroupSize-10141",
            "VUID-RuntimeSpirv-subgroupSize-10142",
            "VUID-RuntimeSpirv-subgroupSize-10143",
            "VUID-RuntimeSpirv-subgroupSize-10144",
            "VUID-RuntimeSpirv-subgroupSize-10145",
            "VUID-RuntimeSpirv-subgroupSize-10146",
            "VUID-RuntimeSpirv-subgroupSize-10147",
            "VUID-RuntimeSpirv-None-10148",
            "VUID-RuntimeSpirv-subgroupSize-10149",
        ),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.uniformity.UniformIndices", "gpuval.pairs.guarantees._check_descriptors"),
        risk="An index may differ between subgroups only if the shader derives it from its subgroup. A descriptor "
        "that OpPhi or OpSelect chooses is not followed. To ask for the size of an image or a buffer counts as an "
        "access, which the text leaves open.",
    ),
    Rule(
        "An array in push constants takes only an index that is dynamically uniform.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-None-04745",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.uniformity.UniformIndices",),
        risk="Shipping shaders break it, so it excuses no original, and only accuses a rewrite that brings it in.",
    ),
    # Races
    Rule(
        "Two invocations must not access one location, with a write, unless both are atomic or something orders them.",
        Text.MEMORY_MODEL,
        ("memory-model-access-data-race",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.accesses.AccessLog", "gpuval.instrument.races.LoggedAccesses"),
        risk="The logs are finite. An original in which all racing stores write the same value is let pass.",
    ),
    Rule(
        "Invocations, and so their atomics, run in any order.",
        Text.SHADERS,
        ("shaders-execution-memory-ordering",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.order.Reordering", "gpuval.instrument.races.LoggedAccesses.faults"),
    ),
    Rule(
        "A barrier orders only the storage classes that its semantics name, within its memory scope.",
        Text.MEMORY_MODEL,
        ("memory-model-memory-semantics",),
        RuleStatus.SCREENED,
        code=(
            "gpuval.instrument.releases.find_releases",
            "gpuval.instrument.races.LoggedAccesses._find_unreleased",
            "gpuval.pairs.guarantees._check_barriers",
        ),
        risk="Only the release is asked for, and not the matching acquire. A rewrite that weakens a barrier gets a "
        "doubt.",
    ),
    Rule(
        "A subgroup's barrier orders the accesses of that subgroup.",
        Text.MEMORY_MODEL,
        ("memory-model-scope",),
        RuleStatus.SCREENED,
        code=(
            "gpuval.instrument.barriers.Barriers._pass_subgroup_barrier",
            "gpuval.instrument.races.LoggedAccesses._split_by_subgroup",
        ),
    ),
    Rule(
        "An atomic release and an acquire that sees it order the plain accesses around them.",
        Text.MEMORY_MODEL,
        ("memory-model-synchronizes-with",),
        RuleStatus.NOT_CHECKED,
        risk="A lock, or a counter that finds the last workgroup, is reported as a race.",
    ),
    Rule(
        "No barrier orders a private access against another invocation's. Under the Vulkan memory model, that is any "
        "without NonPrivatePointer or NonPrivateTexel that is not atomic.",
        Text.MEMORY_MODEL,
        ("memory-model-non-private", "memory-model-location-ordered"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.races.LoggedAccesses.find_private_handover",),
        risk="It excuses no original, and `audit` does not report it. It only accuses a rewrite that declares that "
        "model and brings it in, for a buffer or an image.",
    ),
    Rule(
        "A write reaches another invocation only if it is made available and visible, as by `coherent`, at a scope "
        "that holds both.",
        Text.MEMORY_MODEL,
        ("memory-model-availability-visibility",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.pairs.guarantees.weakened_guarantees",),
        risk="An original that lacks this is taken to be defined. A rewrite that drops it gets a doubt.",
    ),
    Rule(
        "An interlock orders the accesses of fragments that overlap.",
        Text.FRAGMENT_OPERATIONS,
        ("fragops-shader-interlock",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.pairs.unknown_effects.changes_affecting_unknown_effects",),
        risk="The logs do not know it. A change that could matter to it gets a doubt.",
    ),
    Rule(
        "Any invocation in a cooperative matrix's scope may load or store any of its elements.",
        Text.MEMORY_MODEL,
        ("memory-model-cooperative-matrix",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.guards.Guards._check_matrix", "gpuval.instrument.accesses.AccessLog._log_matrix"),
        risk="Only row-major and column-major layouts are followed, and races only at subgroup scope.",
    ),
    Rule(
        "The pointer and stride of a cooperative matrix must be the same in all invocations of its scope.",
        Text.SPIRV,
        ("OpCooperativeMatrixLoadKHR", "OpCooperativeMatrixStoreKHR"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.uniform_operands.UniformOperands._check_matrix",),
        risk="Only the stride and the indices are screened, and only at subgroup scope. It excuses no original.",
    ),
    Rule(
        "The pointer and stride of a cooperative matrix must be aligned to a row or column, or to 16 bytes.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-OpCooperativeMatrixLoadKHR-08986", "VUID-RuntimeSpirv-OpCooperativeMatrixLoadNV-06324"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.guards.Guards._check_alignment",),
        risk="It is screened only in workgroup memory, and not in buffers.",
    ),
)
