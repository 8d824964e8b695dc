"""Looks inside packed words that are partly undefined.

An element is left out of the comparison whole if any of its bytes is undefined. In a word that packs several
components, such as the result of packUnorm4x8, that could hide a fault in the components that are defined.
"""

import numpy as np

from gpuval.compare.arrays import Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, differences, not_empty
from gpuval.engine.observation import Observation, union_of
from gpuval.instrument.domains import PACKS
from gpuval.instrument.influence import ByteMasks
from gpuval.runtime.job import Image
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl

_PACKING_FUNCTIONS = {(GLSL, number) for number in (*PACKS, Glsl.PackHalf2x16)}
_COMPONENT_WIDTHS = ((8, 8, 8, 8), (16, 16), (10, 10, 10, 2), (11, 11, 10))  # in bits, from the lowest


def find_changes_beside_undefined(seen: Observation, allowance: Allowance) -> list[Difference]:
    """Return the partly undefined words whose other bytes differ between the modules by more than rounding.

    That is no proof of a fault: an undefined integer may well reach bytes that no stand-in changed.
    """
    if not (allowance.bounded and _compare_defined_bytes(seen, seen.ignored) and _packs_words(seen)):
        return []
    screenings = [] if seen.thorough else seen.runner.screen(seen.scenario, thorough=True)
    undefined = union_of(seen.ignored, *(screening.undefined for screening in screenings))
    return not_empty(
        found.within(~allowance.by_epsilon(found.output)) for found in _compare_defined_bytes(seen, undefined)
    )


def _compare_defined_bytes(seen: Observation, undefined: ByteMasks) -> list[Difference]:
    """Compare the 32-bit integers that were left out, as if the rewrite had the original's undefined bytes."""
    words = [each for each in seen.outputs if each.label in undefined and each.field.dtype.lstrip("<") in ("u4", "i4")]
    patched = dict(seen.rewrite)
    for label in {output.label for output in words}:
        if seen.original[label] != seen.rewrite[label]:
            old, new = np.frombuffer(seen.original[label], np.uint8), np.frombuffer(seen.rewrite[label], np.uint8)
            patched[label] = np.where(undefined[label], old, new).tobytes()
    return not_empty(
        found.within(found.output.any_byte(seen.ignored) & ~_find_one_step_apart(found))
        for found in differences(words, seen.original, patched, {})
    )


def _find_one_step_apart(found: Difference) -> Mask:
    """Return the words that, under some packing, are at most one step apart in each component."""
    old = found.original.astype(np.int64)[..., None]
    new = found.rewrite.astype(np.int64)[..., None]
    near = np.zeros_like(found.where)
    for widths in map(np.array, _COMPONENT_WIDTHS):
        shifts, masks = widths.cumsum() - widths, (1 << widths) - 1
        steps = abs(((old >> shifts) & masks) - ((new >> shifts) & masks))
        near |= (steps <= 1).all(axis=-1)
    return near


def _packs_words(seen: Observation) -> bool:
    """Tell whether the Job has a packed image, or a shader that calls a packing function."""
    workload = seen.scenario.workload
    resources = workload.job(workload.originals, seen.scenario.inputs).resources.values()
    if any(isinstance(resource, Image) and resource.format.endswith("PACK32") for resource in resources):
        return True
    flows = (version.flow for version, _ in workload.shaders(of_rewrite=False))
    return any(flow.ctx.extended(instruction) in _PACKING_FUNCTIONS for flow in flows for instruction in flow.code)
