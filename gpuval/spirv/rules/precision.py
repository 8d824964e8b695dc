"""Lists how far a float result may be from the true one, and what a device may do with special values."""

from gpuval.spirv.rules.rule import Rule, RuleStatus, Text

PRECISION_RULES = (
    # Single operations
    Rule(
        "Addition, subtraction, multiplication and conversions give either neighbour of the true result, unless the "
        "module names a rounding mode.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-core-table",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.sums.RoundedArithmetic.round_either_way",
            "gpuval.instrument.rounding.neighbours.round_to_narrower_float",
        ),
    ),
    Rule(
        "A dot product or a product of matrices is as good as its sum of products.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-core-table",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.sums.RoundedArithmetic.dot",
            "gpuval.instrument.rounding.functions.RoundedFunctions.transform",
        ),
    ),
    Rule(
        "A division is good to 2.5 ULP, and a remainder is as good as x - y * floor(x / y), or the same with trunc.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-core-table",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.divide",
            "gpuval.instrument.rounding.functions.RoundedFunctions.take_remainder",
            "gpuval.instrument.rounding.poles.find_poles",
        ),
        risk="A divisor that cancels within its error is told from the values of many runs, so one can be missed.",
    ),
    Rule(
        "A division has no bound if the divisor is a denormal, or so large that its reciprocal is one.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-core-table",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.functions.RoundedFunctions.divide",),
    ),
    Rule(
        "OpFmaKHR rounds once.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-core-table",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.sums.RoundedArithmetic.fuse",),
    ),
    Rule(
        "A float atomic rounds the sum that it leaves in memory.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-core-table",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.operations.FloatOperations._round_in_memory",),
        risk="A 16-bit one gets no bound, so a device may be blamed for its rounding.",
    ),
    Rule(
        "A conversion to bfloat16 or to a float of 8 bits or fewer gives either neighbour.",
        Text.ENVIRONMENT,
        ("spirvenv-correctly-rounded",),
        RuleStatus.NOT_CHECKED,
        risk="A device may be blamed for its rounding.",
    ),
    Rule(
        "exp and exp2 are good to 3 + 2|x| ULP, and log and log2 to 3 ULP, or to 2^-21 near 1. pow is as good as "
        "exp2(y * log2(x)).",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.exp",
            "gpuval.instrument.rounding.functions.RoundedFunctions.log",
            "gpuval.instrument.rounding.functions.RoundedFunctions.pow",
        ),
    ),
    Rule(
        "inversesqrt is good to 2 ULP, and sqrt is as good as its reciprocal.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.inverse_sqrt",
            "gpuval.instrument.rounding.functions.RoundedFunctions.sqrt",
        ),
    ),
    Rule(
        "From -π to π, sin and cos are good to 2^-11, and tan is as good as their quotient.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.sin_or_cos",
            "gpuval.instrument.rounding.functions.RoundedFunctions.tan",
        ),
    ),
    Rule(
        "Beyond ±π, sin and cos have no bound.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.OWN_BOUND,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.sin_or_cos",
            "gpuval.instrument.rounding.own_bounds.OwnBound.LARGE_ANGLE",
        ),
    ),
    Rule(
        "atan is good to 4,096 ULP, and asin and acos are as good as their formulas with it.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.atan",
            "gpuval.instrument.rounding.functions.RoundedFunctions.asin",
            "gpuval.instrument.rounding.functions.RoundedFunctions.acos",
        ),
    ),
    Rule(
        "The hyperbolic functions and their inverses are as good as their formulas with exp and log.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.sinh_or_cosh",
            "gpuval.instrument.rounding.functions.RoundedFunctions.tanh",
            "gpuval.instrument.rounding.functions.RoundedFunctions.asinh_or_acosh",
            "gpuval.instrument.rounding.functions.RoundedFunctions.atanh",
        ),
    ),
    Rule(
        "fma, mix, smoothstep, fract, radians, degrees and the geometric functions are as good as their formulas.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.formulas.GLSL_FORMULAS",),
    ),
    Rule(
        "determinant and inverse have no bound.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.OWN_BOUND,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.determinant",
            "gpuval.instrument.rounding.functions.RoundedFunctions.invert",
            "gpuval.instrument.rounding.own_bounds.OwnBound.MATRIX_FUNCTION",
        ),
    ),
    Rule(
        "The unpacking of normalised values is as good as the division that defines it.",
        Text.ENVIRONMENT,
        ("precision-of-glsl-std-450-instructions",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.operations.FloatOperations._move_without_formula",),
    ),
    Rule(
        "A double need be no more precise than a 32-bit float.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-operation",),
        RuleStatus.OWN_BOUND,
        code=("gpuval.instrument.rounding.own_bounds.OwnBound.DOUBLE_PRECISION",),
    ),
    Rule(
        "round, and the packings that use it, may take a tie either way.",
        Text.GLSL,
        ("Round", "PackUnorm4x8", "PackSnorm4x8", "PackUnorm2x16", "PackSnorm2x16"),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.functions.RoundedFunctions.round",
            "gpuval.instrument.rounding.operations.FloatOperations._change_operand",
        ),
    ),
    Rule(
        "A sum or product across a subgroup is taken in any order.",
        Text.SHADERS,
        ("shaders-group-operations-arithmetic",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.operations.FloatOperations._move_subgroup_result",),
    ),
    Rule(
        "A product of cooperative matrices has the order and the inner precision that the device likes.",
        Text.ENVIRONMENT,
        ("spirvenv-op-prec",),
        RuleStatus.OWN_BOUND,
        code=(
            "gpuval.instrument.rounding.cooperative.CooperativeMatrices",
            "gpuval.instrument.rounding.own_bounds.OwnBound.COOPERATIVE_MATRIX",
        ),
        risk="Matrices of bfloat16 or of 8-bit floats get no bound, so a device may be blamed for their rounding.",
    ),
    # Expressions
    Rule(
        "Without NoContraction, a device may fuse, reorder and multiply out as if the arithmetic were exact.",
        Text.ENVIRONMENT,
        ("spirvenv-evaluation-expressions",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.expressions.SumFinder",
            "gpuval.instrument.rounding.loop_sums.LoopSums",
            "gpuval.instrument.rounding.distribution.bound_multiplying_out",
        ),
        risk="A product is multiplied out over its own sums only, and no deeper.",
    ),
    Rule(
        "With NoContraction, an operation must not be rearranged.",
        Text.ENVIRONMENT,
        ("spirvenv-evaluation-expressions",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.pairs.guarantees._check_code", "gpuval.pairs.copied_code.find_losses_on_copies"),
        risk="No run shows that a rewrite dropped it. One that does, also on copies of an instruction, gets a doubt.",
    ),
    Rule(
        "With RelaxedPrecision, a float may have 10 bits of fraction and a range of 2^14, and an integer 16 bits.",
        Text.SPIRV,
        ("Relaxed Precision",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.mover.Mover.relax",
            "gpuval.instrument.rounding.operations.FloatOperations._relax_integer",
            "gpuval.instrument.rounding.sampling.ImageReads._relax_operands",
        ),
        risk="The decoration has no effect on a parameter that is passed by value, a function's own result or an "
        "image variable alone, so a device may be blamed there.",
    ),
    # Special values
    Rule(
        "A denormal may be flushed to zero, except by instructions that only move bits, and by those that "
        "DenormPreserve binds.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-operation",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.mover.Mover.replace_denormals",
            "gpuval.instrument.rounding.float_modes.limit_to_bound_instructions",
        ),
    ),
    Rule(
        "With DenormFlushToZero, a denormal result must be flushed.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-operation",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.mover.Mover.flush_if_required",),
    ),
    Rule(
        "A device may ignore the sign of a zero and assume that there is no NaN or infinity, except in the "
        "instructions that SignedZeroInfNanPreserve binds.",
        Text.ENVIRONMENT,
        ("spirvenv-precision-operation",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.mover.Mover.flip_zeros",
            "gpuval.instrument.rounding.mover.Mover.replace_non_finite",
        ),
        risk="OpBitcast and the load of a fragment shader's input are held to the mode, which does not bind them.",
    ),
    Rule(
        "Each flag of FPFastMathMode grants one freedom, and an operation that breaks NotNaN or NotInf is undefined.",
        Text.SPIRV,
        ("FP Fast Math Mode",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.precision._apply_fast_math",),
        risk="AllowRecip is not told apart, so a device that takes that freedom unasked passes.",
    ),
    # Formats
    Rule(
        "A value that is stored in a smaller float format becomes either neighbour. One that is too large becomes the "
        "largest value or infinity.",
        Text.FUNDAMENTALS,
        ("fundamentals-fp-conversion",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.outputs.TexelWrites", "gpuval.instrument.rounding.neighbours.round_overflow"),
    ),
    Rule(
        "A value that is stored in a normalised format becomes either neighbour.",
        Text.FUNDAMENTALS,
        ("fundamentals-fpfixedconv",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.outputs.TexelWrites",),
    ),
    Rule(
        "Fixed-function hardware may make anything of a NaN, as when it stores one in a normalised format.",
        Text.FUNDAMENTALS,
        ("fundamentals-general",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.stored_nan.StoredNan",),
    ),
    Rule(
        "A normalised texel is read as its integer divided by the largest one, to about 1 part in 100,000.",
        Text.FUNDAMENTALS,
        ("fundamentals-fixedfpconv", "fundamentals-floating-point"),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.images._find_format_errors",),
    ),
)
