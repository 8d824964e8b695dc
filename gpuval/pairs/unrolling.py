"""Takes the hint to unroll off loops for which lavapipe would need minutes and gigabytes to follow it."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from gpuval.runtime.devices import Device
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.loops import Loops
from gpuval.spirv.trips import TripCounts

MAX_UNROLLED_TRIPS = 128
UNROLL = 1  # of LoopControl
_LOOP_MERGE_WORD = 4 << 16 | Op.LoopMerge  # the first of its four words; the last is the LoopControl


def as_run_on(device: Device, binaries: Mapping[str, bytes]) -> tuple[Mapping[str, bytes], int]:
    """Return the modules to give this device, and how many hints they lost."""
    if device.driver != "lavapipe":
        return binaries, 0
    rolled = {name: without_long_unrolls(binary) for name, binary in binaries.items()}
    return {name: binary for name, (binary, _) in rolled.items()}, sum(lost for _, lost in rolled.values())


@lru_cache(maxsize=4)
def without_long_unrolls(binary: bytes) -> tuple[bytes, int]:
    """Return the module, and how many hints it lost.

    Only a loop with a second way out is that costly, as its unrolled copies nest.
    """
    words = np.frombuffer(binary, "<u4")
    may_have_hint = ((words[:-3] == _LOOP_MERGE_WORD) & (words[3:] == UNROLL)).any()  # quicker than reading it
    if not may_have_hint:
        return binary, 0
    ctx, lost = Context(read_module(binary)), 0
    for function in ctx.module.functions:
        if not function.blocks or not ctx.analysis(Loops, function).by_header:
            continue
        for header, trips in ctx.analysis(TripCounts, function).by_header.items():
            merge = ctx.cfg(function).blocks[header].merge
            assert merge
            merge_block, continue_target, *control = merge.args
            if control == [UNROLL] and trips.count > MAX_UNROLLED_TRIPS and not trips.exact:
                merge.args = [merge_block, continue_target, 0]
                lost += 1
    if not lost:
        return binary, 0
    return write_module(ctx.module, big_endian=False), lost
