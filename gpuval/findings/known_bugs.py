"""Recognises the bugs of drivers that docs/devices.md lists. That names a finding, and never changes its verdict.

A bug is named only for the versions that are known to have it, and only on evidence: the values of the instruction at
which the device first departs from another, the pattern of a draw's wrong depths, or a run in which the bug's
workaround gives the right value.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, mismatches
from gpuval.engine.differences import Difference
from gpuval.engine.observation import Observation
from gpuval.instrument.departure.search import FirstDeparture
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Image, Read
from gpuval.runtime.registry import format_of
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, Dim, ImageOperands, Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import find_image_operands

_SWIFTSHADER, _OLD_LAVAPIPE, _NEW_LAVAPIPE = "SwiftShader 5.0", "lavapipe 22.3", "lavapipe 26.2"
_LARGEST_HALF = 65504.0
_LARGEST_BIAS = 16.0  # lavapipe's maxSamplerLodBias


class _Symptom(NamedTuple):
    """An instruction that gave a device another result than a trusted one."""

    flow: Flow
    instruction: Instruction
    operands: tuple[Array | None, ...]
    right: Array
    wrong: Array

    @property
    def name(self) -> str:
        return self.flow.ctx.mnemonic(self.instruction)

    @property
    def is_on_cube(self) -> bool:
        """Whether its first operand is a cube map with a sampler."""
        ctx = self.flow.ctx
        sampled = ctx.type_of(self.instruction.operand_ids()[0])
        if sampled.opcode != Op.TypeSampledImage:
            return False
        _sampled_type, dimension, *_ = ctx.types[sampled.element].args
        return dimension == Dim.Cube

    def get_operand(self, position: int) -> Array:
        """Return the value of an operand, or NaN if it was not logged."""
        value = self.operands[position]
        return np.array(np.nan) if value is None else value


def _samples_cube_corner(symptom: _Symptom) -> bool:
    if not (symptom.name.startswith("OpImageSample") and symptom.is_on_cube):
        return False
    sizes = np.abs(np.ravel(symptom.get_operand(1)))[:3]
    return bool(sizes.min() == sizes.max() > 0)


def _gives_pi_for_minus_zero(symptom: _Symptom) -> bool:
    if symptom.name != "Atan2":
        return False
    y, x = symptom.get_operand(0), symptom.get_operand(1)
    return bool(((y == 0) & np.signbit(y) & (x > 0) & np.isclose(np.abs(symptom.wrong), np.pi)).any())


def _packs_large_half_as_nan(symptom: _Symptom) -> bool:
    if symptom.name != "PackHalf2x16":
        return False
    floats, halves = symptom.get_operand(0), symptom.wrong.reshape(1).view(np.float16)
    return bool((np.isfinite(floats) & (np.abs(floats) > _LARGEST_HALF) & np.isnan(halves)).any())


def _names_level_beyond_last(symptom: _Symptom) -> bool:
    if symptom.name != "OpImageQueryLod":
        return False
    (level, unclamped), (wrong_level, _) = symptom.right, symptom.wrong
    return bool(level < unclamped and level < wrong_level)  # the right level was clamped, so it is the last


def _gives_wrong_level_of_cube(symptom: _Symptom) -> bool:
    return symptom.name == "OpImageQueryLod" and symptom.is_on_cube


def _gives_size_for_other_lane(symptom: _Symptom) -> bool:
    if symptom.name != "OpImageQuerySizeLod":
        return False
    _image, level = symptom.instruction.operand_ids()
    return not symptom.flow.graph.is_uniform(level)


def _leaves_bias_unclamped(symptom: _Symptom) -> bool:
    instruction = symptom.instruction
    position = find_image_operands(instruction).get(ImageOperands.Bias)
    return position is not None and bool(symptom.get_operand(instruction.id_positions.index(position)) > _LARGEST_BIAS)


class KnownBug(NamedTuple):
    """One row of the table of drivers' bugs."""

    reproducer: str  # in tests/data/driver-bugs
    drivers: tuple[str, ...]  # each with the start of its version
    text: str
    shows_in: Callable[[_Symptom], bool] | None  # None for a bug that no one instruction shows

    def affects(self, device: Device) -> bool:
        return any(f"{device.driver} {device.driver_version}".startswith(f"{each}.") for each in self.drivers)

    def describe(self, device: Device) -> str:
        return f"{device.driver} {device.driver_version} {self.text}"


_LOST_CONTINUE = KnownBug(
    "nested-continue.toml", (_NEW_LAVAPIPE,), "loses a continue inside nested switches; switch-to-if cures it", None
)
_MIRRORED_DEPTHS = KnownBug(
    "sample-depths.amber", (_SWIFTSHADER,), "mirrors the depths of a pixel's samples from left to right", None
)
_UNDECLARED_CLIP = KnownBug(
    "undeclared-clip.amber",
    (_SWIFTSHADER,),
    "ignores gl_ClipDistance, as the module omits the capability that SPIR-V requires for it",
    None,
)
KNOWN_BUGS = (
    KnownBug("cube-corner.toml", (_SWIFTSHADER,), "samples the wrong corner of a cube map", _samples_cube_corner),
    KnownBug("atan-of-minus-zero.amber", (_SWIFTSHADER,), "gives pi for atan(-0.0, x)", _gives_pi_for_minus_zero),
    KnownBug("large-float.amber", (_SWIFTSHADER,), "makes NaN of too large a half", _packs_large_half_as_nan),
    KnownBug("last-level.toml", (_SWIFTSHADER,), "names a level beyond an image's last", _names_level_beyond_last),
    KnownBug("cube-level.toml", (_OLD_LAVAPIPE,), "names a wrong level of a cube map", _gives_wrong_level_of_cube),
    KnownBug("size-by-lane.toml", (_OLD_LAVAPIPE,), "gives all lanes one level's size", _gives_size_for_other_lane),
    KnownBug("large-bias.toml", (_OLD_LAVAPIPE, _NEW_LAVAPIPE), "does not clamp a large bias", _leaves_bias_unclamped),
    _LOST_CONTINUE,
    _MIRRORED_DEPTHS,
    _UNDECLARED_CLIP,
)


def has_known_bugs(device: Device) -> bool:
    return any(bug.affects(device) for bug in KNOWN_BUGS)


def name_bug_at(departure: FirstDeparture, flow: Flow, device: Device) -> str:
    """Return the known bug of the second side's device that a departure between two devices shows, or ""."""
    trusted, suspect = departure.first, departure.second
    if trusted.result is None or suspect.result is None:
        return ""
    instruction = next(each for each in flow.code if each.origin == suspect.origin)
    symptom = _Symptom(flow, instruction, suspect.operands, trusted.result, suspect.result)
    found = (bug for bug in KNOWN_BUGS if bug.affects(device) and bug.shows_in and bug.shows_in(symptom))
    return next((bug.describe(device) for bug in found), "")


def name_bug_in_depths(seen: Observation, found: Sequence[Difference]) -> str:
    """Return the bug of the mirrored samples, if a draw's depths show it.

    The second and the third of four samples lie at opposite sides of the pixel, so their errors then cancel.
    """
    device, workload = seen.runner.device, seen.scenario.workload
    if not (_MIRRORED_DEPTHS.affects(device) and workload.is_lone_draw):
        return ""
    job = workload.job(workload.originals, {})
    images = {step.label: job.resources[step.resource] for step in job.steps if isinstance(step, Read)}
    for each in found:
        image = images.get(each.output.label)
        if isinstance(image, Image) and format_of(image.format).depth and (image.samples, image.layers) == (4, 1):
            _, second, third, _ = each.rewrite.astype(np.float64) - each.wanted
            cancels = (np.abs(second + third) < np.abs(second) / 2)[each.where[1]]
            if 2 * cancels.sum() > len(cancels):
                return _MIRRORED_DEPTHS.describe(device)
    return ""


def name_undeclared_clip(seen: Observation, wrong: Difference) -> str:
    """Return the bug of the ignored gl_ClipDistance, if declaring its capability makes the worst element right."""
    device, workload = seen.runner.device, seen.scenario.workload
    if not _UNDECLARED_CLIP.affects(device) or workload.builder:
        return ""
    declared = {name: _declare_clip_distance(binary) for name, binary in workload.rewrites.items()}
    with suppress(GpuvalError):
        if declared != workload.rewrites:
            values = wrong.output.of(seen.runner.run(seen.scenario, declared, "workaround"))
            now, before, wanted = (float(each[wrong.worst_position]) for each in (values, wrong.rewrite, wrong.wanted))
            if abs(now - wanted) < abs(before - wanted) / 2:
                return _UNDECLARED_CLIP.describe(device)
    return ""


def _declare_clip_distance(binary: bytes) -> bytes:
    ctx = Context(read_module(binary))
    has_built_in = any(each.args[-2:] == [Decoration.BuiltIn, BuiltIn.ClipDistance] for each in ctx.module.annotations)
    if not has_built_in or any(each.args[0] == Capability.ClipDistance for each in ctx.module.capabilities):
        return binary
    ctx.add_capability(Capability.ClipDistance)
    return write_module(ctx.module, big_endian=False)


def name_bug_by_workaround(seen: Observation, wrong: Difference) -> str:
    """Return the bug of the lost `continue`, if the wrong module has one and gives the right value without switches."""
    device, workload = seen.runner.device, seen.scenario.workload
    if not _LOST_CONTINUE.affects(device):
        return ""
    wanted = np.atleast_1d(wrong.wanted[wrong.worst_position])
    of_rewrite = bool(mismatches(wanted, np.atleast_1d(wrong.rewrite[wrong.worst_position])).any())
    with suppress(GpuvalError):
        if not any(_continues_from_nested_switches(version.flow) for version, _ in workload.shaders(of_rewrite)):
            return ""
        binaries = workload.rewrites if of_rewrite else workload.originals
        passes = parse_passes(["switch-to-if"])
        cured = {name: apply_passes(binary, passes).binary for name, binary in binaries.items()}
        values = wrong.output.of(seen.runner.run(seen.scenario, cured, "workaround"))
        if not mismatches(wanted, np.atleast_1d(values[wrong.worst_position])).any():
            return _LOST_CONTINUE.describe(device)
    return ""


def _continues_from_nested_switches(flow: Flow) -> bool:
    """Tell whether a block within two switches jumps to the continue target of a loop around both."""
    for function in flow.functions:
        dominators = flow.ctx.dominators(function)
        switches = [block for block in function.blocks if block.terminator.opcode == Op.Switch and block.merge]
        merges = (block.merge for block in function.blocks if block.merge)
        continue_targets = {merge.args[1] for merge in merges if merge.opcode == Op.LoopMerge}
        for block in function.blocks if len(switches) > 1 else ():
            if continue_targets.isdisjoint(block.successors()):
                continue
            entered = [each for each in switches if dominators.dominates(each.id, block.id)]
            around = [each for each in entered if each.merge and not dominators.dominates(each.merge.args[0], block.id)]
            if len(around) > 1:
                return True
    return False
