"""Pins the specialisation constants that a pass baked, as it promises the same results only at those values."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.harness.resources.pins import Pins
from gpuval.pairs.modules import ModulePair
from gpuval.spirv.edit.context import Context
from gpuval.spirv.reflect.interface import SpecConstant, entry_points, reflect
from gpuval.spirv.reflect.layout import Layout


def at_baked_values(modules: ModulePair, old: Context, new: Context) -> ModulePair:
    """Return the pair with each baked constant that is indeed gone pinned to its baked value.

    A value that the user pinned stays, and may show a difference.
    """
    if not (baked := modules.rewrite.baked) or not entry_points(old):
        return modules
    kept = {each.spec_id for each in reflect(new, entry_points(new)[0]).spec}
    gone: dict[int, list[SpecConstant]] = defaultdict(list)
    for each in reflect(old, entry_points(old)[0]).spec:
        if each.spec_id in baked and each.spec_id not in kept:
            gone[each.spec_id].append(each)

    def with_baked(pins: Pins) -> Pins:
        values = dict(pins.values)
        for spec_id, constants in gone.items():
            name = f"constant{spec_id}"
            if pins.values.keys().isdisjoint([name, *(constant.name for constant in constants)]):
                values[name] = _typed_value(old, constants[0], baked[spec_id])
        return replace(pins, values=values)

    return modules.with_pins(map(with_baked, modules.all_pins))


def _typed_value(ctx: Context, constant: SpecConstant, bits: int) -> Array:
    """Return the bits as a number of the constant's type."""
    (field,) = Layout(ctx).fields(constant.type, "")
    return np.array(bits % 256**field.itemsize, f"u{field.itemsize}").view(field.dtype)
