"""Checks a shader's float controls against a device: modes that must agree between widths, and fast-math flags.

The numbers are those of the Vulkan specification's VUID-RuntimeSpirv rules.
"""

from collections.abc import Iterator

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.declarations import Words
from gpuval.runtime.entry_code import EntryCode, Operation
from gpuval.runtime.vulkan.binding import constant
from gpuval.runtime.vulkan.code_needs import Need
from gpuval.runtime.vulkan.physical import Physical

Modes = list[tuple[str, Words]]  # an entry point's execution modes, each by its name and with its operands

# By the property that says which widths may have a mode of their own: how the names of those modes begin.
_MODES_BY_PROPERTY = {"denormBehaviorIndependence": "Denorm", "roundingModeIndependence": "RoundingModeRT"}
_WIDTHS_THAT_MUST_AGREE = {
    constant("SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY"): (16, 64),
    constant("SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE"): (16, 32, 64),
}
_FP_FAST_MATH_MODE = 40  # a decoration
_IGNORES_SPECIALS, _FAST = 0b111, 0x10  # NotNaN, NotInf and NSZ; and the older flag that implies them


def check_independence(modes: Modes, physical: Physical) -> None:
    """Refuse different denormal or rounding modes for widths that share one on this device: 06289 to 06292."""
    for name, independence in physical.float_independence.items():
        widths = _WIDTHS_THAT_MUST_AGREE.get(independence, ())
        asked = {
            f"{mode} for {operands[0]} bits": mode
            for mode, operands in modes
            if mode.startswith(_MODES_BY_PROPERTY[name]) and operands[0] in widths
        }
        if len(set(asked.values())) > 1:
            raise UnsupportedError(f"the device lacks the {name} that {' beside '.join(asked)} needs")


def list_fast_math_needs(code: EntryCode, modes: Modes) -> Iterator[Need]:
    """Yield the property for each width whose flags keep NaN, infinity or the sign of zero: 09559 to 09564."""
    for type, flags in _list_fast_math_flags(code, modes):
        if type.opcode == "OpTypeMatrix":
            type = code.get_type(type.operands[1])
        number = code.describe_number(type)
        keeps_specials = flags & _IGNORES_SPECIALS != _IGNORES_SPECIALS and not flags & _FAST
        if keeps_specials and number.startswith("Float"):
            yield Need("fast math that keeps special values", f"shaderSignedZeroInfNanPreserve{number}")


def _list_fast_math_flags(code: EntryCode, modes: Modes) -> Iterator[tuple[Operation, int]]:
    """Yield each type that fast-math flags apply to, with those flags."""
    for mode, operands in modes:
        if mode == "FPFastMathDefault":
            type_id, flags_id = operands
            (flags,) = code.list_integers(flags_id) or [0]  # it may be a null constant
            yield code.get_type(type_id), flags
    for value, flags in code.declared.decorated(_FP_FAST_MATH_MODE).items():
        yield code.get_type_of(value), flags
        for first_operand in code.get_definition(value).operands[2:3]:  # a compare or a conversion gives another type
            yield code.get_type_of(first_operand), flags
