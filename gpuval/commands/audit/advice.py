"""Says how to fix each risk in the source."""

from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.risks.checks import Risk
from gpuval.instrument.risks.subgroup_log import is_subgroup_operation
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op

_BY_MNEMONIC = {
    ("Pow",): "give pow abs(x) or max(x, 0.0), or multiply where the power is a whole number",
    ("Sqrt",): "give it max(x, 0.0)",
    ("InverseSqrt", "Log", "Log2"): "keep the operand above zero, as with max(x, 1e-6)",
    ("Asin", "Acos", "Atanh", "Acosh"): "clamp the operand to the function's domain",
    ("SmoothStep",): "put the lower edge first, as in 1.0 - smoothstep(low, high, x)",
    ("FClamp", "SClamp", "UClamp", "NClamp"): "put the lower bound first",
    ("Normalize", "Atan2", "OpFDiv", "OpFMod", "OpFRem", "OpUDiv", "OpSDiv", "OpUMod"): "treat zero on its own",
    ("OpSMod", "OpSRem"): "add a multiple of the divisor first, or compute in unsigned integers",
    ("OpConvertFToU", "OpConvertFToS"): "clamp it first; for a negative number, convert to a signed integer",
    ("OpShiftLeftLogical", "OpShiftRightLogical", "OpShiftRightArithmetic"): "keep the count below the type's width",
    ("OpImageFetch", "OpImageRead"): "clamp the coordinates to the image",
}


def advise_on(flow: Flow, risk: Risk) -> str:
    """Return the fix for a risk in words, or "" if there is no general one."""
    if risk.fix:
        return risk.fix
    if risk.bit is None:
        return "give it a value on every path, in every component"
    if risk.indices:
        return "clamp the index, or test it first"
    if is_subgroup_operation(risk.at):
        return "keep to the lanes that are active"
    if takes_derivative(risk.at):
        advice = "move it ahead of the branch or the discard"
        if risk.at.opcode != Op.ImageQueryLod and "Image" in risk.at.name:
            advice += ", or give the level or the gradients"
        return f"{advice}; in place of a discard, demote will do"
    return next((text for names, text in _BY_MNEMONIC.items() if flow.ctx.mnemonic(risk.at) in names), "")
