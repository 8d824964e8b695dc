"""Lists the operands for which SPIR-V, GLSL.std.450 or Vulkan gives one operation no defined result."""

from gpuval.spirv.rules.rule import Rule, RuleStatus, Text

OPERATION_RULES = (
    # Integers
    Rule(
        "An integer must not be divided by zero, nor the least signed integer by -1.",
        Text.SPIRV,
        ("OpUDiv", "OpSDiv", "OpUMod", "OpSRem", "OpSMod"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_division",),
        risk="Only the quotient counts as undefined, though SPIR-V says that the whole run is. So a rewrite that "
        "divides by zero and throws the result away is `same`.",
    ),
    Rule(
        "A signed remainder is undefined if either operand is negative, unless maintenance8 is enabled.",
        Text.ENVIRONMENT,
        ("spirvenv-op-prec",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_division",),
        risk="It counts as undefined with maintenance8 too.",
    ),
    Rule(
        "A shift by the integer's width or more is undefined.",
        Text.SPIRV,
        ("OpShiftLeftLogical", "OpShiftRightLogical", "OpShiftRightArithmetic"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_shift",),
    ),
    Rule(
        "A bit field must lie within its integer.",
        Text.SPIRV,
        ("OpBitFieldInsert", "OpBitFieldSExtract", "OpBitFieldUExtract"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_bit_field",),
    ),
    Rule(
        "A float must fit the integer type that it is converted to.",
        Text.SPIRV,
        ("OpConvertFToU", "OpConvertFToS"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_conversion",),
        risk="Only the result counts as undefined, though SPIR-V says that the whole run is.",
    ),
    Rule(
        "Arithmetic with NoSignedWrap or NoUnsignedWrap must not overflow.",
        Text.SPIRV,
        ("Decoration",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.pairs.guarantees.weakened_guarantees",),
        risk="An original that overflows is compared as if it wrapped. A rewrite that adds the decoration gets a "
        "doubt.",
    ),
    Rule(
        "A saturating dot product is undefined if it overflows before its last addition.",
        Text.SPIRV,
        ("OpSDotAccSat", "OpUDotAccSat", "OpSUDotAccSat"),
        RuleStatus.NOT_CHECKED,
        risk="A device may be blamed for such a result.",
    ),
    # Floats
    Rule(
        "Outside its domain a function gives NaN, and at a pole infinity. Vulkan lets a device assume that neither "
        "happens.",
        Text.GLSL,
        ("Sqrt", "InverseSqrt", "Log", "Log2", "Asin", "Acos", "Acosh", "Atanh"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains._check_domain",),
    ),
    Rule(
        "pow is undefined for a negative base, and for zero to a power that is not positive. So is atan(0, 0).",
        Text.GLSL,
        ("Pow", "Atan2"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains.check_glsl", "gpuval.engine.rewrite_faults._find_new_indeterminate"),
        risk="A rewrite that brings in one of the cases at zero gets only a doubt.",
    ),
    Rule(
        "A clamp is undefined if its lower bound is above its upper one.",
        Text.GLSL,
        ("FClamp", "NClamp", "SClamp", "UClamp"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains.check_glsl",),
    ),
    Rule(
        "min and max of NaN may give either operand, and the sign of NaN may be 0, 1 or -1.",
        Text.GLSL,
        ("FMin", "FMax", "FSign"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains.check_glsl",),
    ),
    Rule(
        "smoothstep is undefined unless its first edge is below its second.",
        Text.GLSL,
        ("SmoothStep",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains.check_glsl",),
        risk="Only equal edges are screened, since shipping shaders rely on reversed ones. A rewrite that reverses "
        "them is judged by its values.",
    ),
    Rule(
        "ldexp is undefined if its exponent or its result is too large, and may flush to zero for a very small "
        "exponent.",
        Text.GLSL,
        ("Ldexp",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_ldexp",),
    ),
    Rule(
        "frexp of NaN or infinity is undefined.",
        Text.GLSL,
        ("Frexp", "FrexpStruct"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check",),
        risk="The older form, which writes through a pointer, is not screened.",
    ),
    Rule(
        "The inverse of a singular or nearly singular matrix is undefined.",
        Text.GLSL,
        ("MatrixInverse",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_inverse",),
        risk="The text does not say how near. gpuval draws the line at a determinant within rounding of zero.",
    ),
    Rule(
        "A float remainder by zero is undefined.",
        Text.SPIRV,
        ("OpFMod", "OpFRem"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_division",),
    ),
    Rule(
        "A result that has no mathematical value, such as 0/0 or normalize(0), is undefined.",
        Text.ENVIRONMENT,
        ("spirvenv-ulp",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._check_division", "gpuval.instrument.domains.Domains.check_glsl"),
    ),
    Rule(
        "Packing the bits of a NaN or an infinity into a double gives an unspecified value.",
        Text.GLSL,
        ("PackDouble2x32",),
        RuleStatus.NOT_CHECKED,
        risk="A device may be blamed for changing those bits.",
    ),
    # Values that were never set
    Rule(
        "OpUndef, and a variable that has no initialiser and was not written, may hold anything.",
        Text.SPIRV,
        ("OpUndef", "OpVariable"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.unset_variables.UnsetVariables", "gpuval.instrument.workgroup_memory.WorkgroupFill"),
        risk="A few values stand in for it, so an output that changes at only a rare one can be missed.",
    ),
    Rule(
        "A component that a vector shuffle takes from index 0xFFFFFFFF is undefined.",
        Text.SPIRV,
        ("OpVectorShuffle",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.domains.Domains._fill_open_components",),
    ),
    Rule(
        "A branch on OpUndef makes the whole run undefined.",
        Text.SPIRV,
        ("OpBranchConditional", "OpSwitch"),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.instrument.unset_variables.UnsetVariables",),
        risk="It is screened as any unset value is, so it passes if all its paths give the same outputs.",
    ),
    Rule(
        "OpUnreachable must not be executed.",
        Text.SPIRV,
        ("OpUnreachable",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.guards.Guards._check_unreachable",),
    ),
)
