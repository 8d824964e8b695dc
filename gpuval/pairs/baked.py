"""A pass that bakes specialisation constants promises the same results at those values, so the check keeps to them."""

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
    """Pins each baked constant that is indeed gone. A value that the user pinned stays, and may show a difference."""
    if not (baked := modules.rewrite.baked) or not entry_points(old):
        return modules
    kept = {each.spec_id for each in reflect(new, entry_points(new)[0]).spec}
    gone: dict[int, list[SpecConstant]] = defaultdict(list)
    for each in reflect(old, entry_points(old)[0]).spec:
        if each.spec_id in baked and each.spec_id not in kept:
            gone[each.spec_id].append(each)

    def pinned(pins: Pins) -> Pins:
        values = {
            f"constant{id}": _value(old, same[0], baked[id])
            for id, same in gone.items()
            if pins.values.keys().isdisjoint([f"constant{id}", *(each.name for each in same)])
        }
        return replace(pins, values={**pins.values, **values})

    return replace(modules, pins=pinned(modules.pins), more_pins=tuple(map(pinned, modules.more_pins)))


def _value(ctx: Context, constant: SpecConstant, bits: int) -> Array:
    (field,) = Layout(ctx).fields(constant.type, "")
    return np.array(bits % 256**field.itemsize, f"u{field.itemsize}").view(field.dtype)
