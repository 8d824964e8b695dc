"""Finds the rules that speak of one instruction, for a report to a driver's vendor."""

from gpuval.spirv.rules.rule import Rule, RuleStatus
from gpuval.spirv.rules.table import RULES

_SAMPLING = "OpImageSample OpImageGather OpImageDrefGather"
# For each rule of precision: words that only it has, and the instructions that it bounds. An opcode also stands for
# those whose names begin with it. The names without "Op" are of GLSL.std.450.
BOUNDED_INSTRUCTIONS = {
    "Addition, subtraction": "OpFAdd OpFSub OpFMul OpFConvert OpConvertSToF OpConvertUToF OpVectorTimesScalar",
    "A dot product": "OpDot OpMatrixTimes OpVectorTimesMatrix OpOuterProduct",
    "A division is good": "OpFDiv OpFMod OpFRem",
    "OpFmaKHR rounds": "OpFmaKHR",
    "A float atomic rounds": "OpAtomicFAdd",
    "exp and exp2 are good": "Exp Exp2 Log Log2 Pow",
    "inversesqrt is good": "Sqrt InverseSqrt",
    "sin and cos are good": "Sin Cos Tan",
    "atan is good": "Atan Atan2 Asin Acos",
    "The hyperbolic functions": "Sinh Cosh Tanh Asinh Acosh Atanh",
    "fma, mix, smoothstep": "Fma FMix SmoothStep Fract Radians Degrees Length Distance Cross Normalize Reflect Refract",
    "determinant and inverse have": "Determinant MatrixInverse",
    "The unpacking of normalised": "UnpackUnorm4x8 UnpackSnorm4x8 UnpackUnorm2x16 UnpackSnorm2x16",
    "may take a tie": "Round PackUnorm4x8 PackSnorm4x8 PackUnorm2x16 PackSnorm2x16",
    "across a subgroup is taken": "OpGroupNonUniformFAdd OpGroupNonUniformFMul",
    "A product of cooperative": "OpCooperativeMatrixMulAdd",
    "A plain derivative may": "OpDPd OpFwidth",
    "A level keeps only": "OpImageSample",
    "A coordinate keeps only": _SAMPLING,
    "A queried level": "OpImageQueryLod",
    "A normalised texel is read": "OpImageFetch OpImageRead",
}
BOUNDED_ON_CUBES = {"as near to two faces": _SAMPLING, "beyond a cube's corner": _SAMPLING}


def find_rule_saying(words: str) -> Rule:
    """Return the one rule whose text has these words."""
    (rule,) = (rule for rule in RULES if words in rule.says)
    return rule


def find_precision_rules(instruction: str, has_cube: bool = False) -> list[Rule]:
    """Return the rules that say how far the result of an instruction may be from the true one."""
    table = BOUNDED_INSTRUCTIONS | (BOUNDED_ON_CUBES if has_cube else {})
    return [
        find_rule_saying(words)
        for words, names in table.items()
        if any(instruction.startswith(name) if name.startswith("Op") else instruction == name for name in names.split())
    ]


def find_rules_of_undefined(place: str) -> list[Rule]:
    """Return the rules of undefined behaviour that stand at an instruction, an anchor or a VUID of a specification."""
    return [rule for rule in RULES if rule.status is RuleStatus.SCREENED and place in rule.places]
