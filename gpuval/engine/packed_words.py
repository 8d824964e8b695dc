"""An element is left out whole if any of it is undefined. In a packed word, that could hide the other components."""

import numpy as np

from gpuval.compare.arrays import Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, differences
from gpuval.engine.execute import Observation, union_of
from gpuval.instrument.definedness import ByteMasks
from gpuval.instrument.domains import PACKS
from gpuval.runtime.job import Image
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl

_PACKS = {(GLSL, number) for number in (*PACKS, Glsl.PackHalf2x16)}
_WIDTHS = ((8, 8, 8, 8), (16, 16), (10, 10, 10, 2), (11, 11, 10))  # of the components, from the lowest bit


def beside_undefined(seen: Observation, allowance: Allowance) -> list[Difference]:
    """Partly undefined words whose other bytes differ by more than rounding.

    That is no proof of a fault: an undefined integer may well reach bytes that no stand-in changed.
    """
    if not (allowance.bounded and _in_other_bytes(seen, seen.ignored) and _packs(seen)):
        return []
    screenings = () if seen.thorough else seen.runner.screen(seen.scenario, thorough=True)
    found = _in_other_bytes(seen, union_of(seen.ignored, *(each.undefined for each in screenings)))
    return list(filter(None, (each.within(~allowance.near_zero(each.output)) for each in found)))


def _in_other_bytes(seen: Observation, undefined: ByteMasks) -> list[Difference]:
    words = [each for each in seen.outputs if each.label in undefined and each.field.dtype.lstrip("<") in ("u4", "i4")]
    changed = {each.label for each in words if seen.original[each.label] != seen.rewrite[each.label]}
    alike = dict(seen.rewrite)  # it gets the original's undefined bytes
    for label in changed:
        old, new = (np.frombuffer(data[label], np.uint8) for data in (seen.original, seen.rewrite))
        alike[label] = np.where(undefined[label], old, new).tobytes()
    found = differences(words, seen.original, alike, {})
    return list(filter(None, (each.within(each.output.any_byte(seen.ignored) & ~_rounded(each)) for each in found)))


def _rounded(found: Difference) -> Mask:
    """The words that, packed in some way, are at most one step apart in each component."""
    old, new = (each.astype(np.int64)[..., None] for each in (found.original, found.rewrite))
    near = np.zeros_like(found.where)
    for widths in map(np.array, _WIDTHS):
        shifts, masks = widths.cumsum() - widths, (1 << widths) - 1
        near |= (abs((old >> shifts & masks) - (new >> shifts & masks)) <= 1).all(axis=-1)
    return near


def _packs(seen: Observation) -> bool:
    workload = seen.scenario.workload
    resources = workload.job(workload.originals, seen.scenario.inputs).resources.values()
    if any(isinstance(each, Image) and each.format.endswith("PACK32") for each in resources):
        return True
    flows = (version.flow for version, _ in workload.shaders(False))
    return any(flow.ctx.extended(i) in _PACKS for flow in flows for i in flow.code)
