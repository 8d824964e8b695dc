"""An original and its rewrite, read, rewritten and validated on the host, ready for any device."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.compare.arrays import Tolerance
from gpuval.harness.job_builder import runnable_entries
from gpuval.harness.resources.pins import NO_PINS, Pins
from gpuval.passes.pipeline import PassError, apply_passes, parse_passes
from gpuval.passes.sites.align import compare_modules
from gpuval.passes.sites.site import Rewrite
from gpuval.results.failures import OtherStageError, VerdictError
from gpuval.results.result import Verdict
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import MAGIC, read_module, write_module
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools import disassemble, validate


@dataclass(frozen=True)
class ModulePair:
    """An original module and its rewrite, with what the user fixed for running them."""

    name: str
    original: bytes  # little-endian, as is the rewrite
    rewrite: Rewrite
    pins: Pins = NO_PINS
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)  # by output, where not the run's
    more_pins: tuple[Pins, ...] = ()  # for the other points of a case's sweep
    vertex: "ModulePair | None" = None  # a case's vertex shader, which is judged beside its fragment shader

    @property
    def all_pins(self) -> tuple[Pins, ...]:
        return self.pins, *self.more_pins

    @property
    def vertex_rewrite(self) -> bytes | None:
        """Of the vertex shader that the case draws with."""
        return self.pins.vertex and self.vertex.rewrite.binary if self.vertex else self.pins.vertex

    @property
    def changed(self) -> bool:
        return self.original != self.rewrite.binary


def is_vertex_only(modules: ModulePair) -> bool:
    return {entry.stage for entry in runnable_entries(Context(read_module(modules.original)), modules.pins)} == {
        "vertex"
    }


def checked_original(binary: bytes, name: str, rewrite: Callable[[], bytes]) -> bytes:
    """`rewrite` is asked only where the module is of another stage, to tell whether it may be passed over."""
    entries = entry_points(Context(module := read_module(binary, name)))
    if entries and not any(entry.runnable for entry in entries):
        if little_endian(rewrite()) != little_endian(binary):
            raise UnsupportedError(f"this {entries[0].stage} shader was changed, and gpuval does not run that stage")
        raise OtherStageError(
            f"gpuval runs compute, vertex and fragment shaders, and this is a {entries[0].stage} shader"
        )
    if complaint := validate(binary):
        built = f" as SPIR-V 1.{module.version[1]} (see --target-env)" if name.lower().endswith(".spvasm") else ""
        raise InputError(f"{name}: invalid before any pass{built}: {complaint}")
    return little_endian(binary)


def rewritten(name: str, binary: bytes, passes: Sequence[str]) -> ModulePair:
    def apply() -> Rewrite:
        try:
            return apply_passes(little_endian(binary), parse_passes(passes), name)
        except PassError as error:
            raise VerdictError(Verdict.INVALID, str(error)) from None

    original = checked_original(binary, name, lambda: apply().binary if passes else binary)
    rewrite = apply()
    if rewrite.binary != original and validate(rewrite.binary):
        spec, complaint = next((stage.spec, why) for stage in rewrite.stages if (why := validate(stage.binary)))
        raise VerdictError(Verdict.INVALID, f"{spec} makes the module invalid: {complaint}")
    return ModulePair(name, original, replace(rewrite, binary=little_endian(rewrite.binary)))


def paired(name: str, original: bytes, given: bytes, paths: tuple[str, str]) -> ModulePair:
    def read() -> bytes:
        return write_module(read_module(given, paths[1]), big_endian=False)

    original, rewrite = checked_original(original, paths[0], read), read()
    if rewrite != original and (complaint := validate(rewrite)):
        raise VerdictError(Verdict.INVALID, f"{paths[1]} is invalid: {complaint}")
    return ModulePair(name, original, compare_modules(original, rewrite))


def little_endian(binary: bytes) -> bytes:
    """Vulkan takes words in the host's order."""
    return binary if binary[0] == MAGIC & 0xFF else write_module(read_module(binary), big_endian=False)


_MAX_DIFF_LINES = 400
_MAX_DIFFED_BYTES = 1 << 20


def disassembly_diff(modules: ModulePair) -> str:
    if len(modules.original) > _MAX_DIFFED_BYTES:
        return ""
    old, new = (disassemble(binary).splitlines() for binary in (modules.original, modules.rewrite.binary))
    lines = list(difflib.unified_diff(old, new, "original", "rewrite", lineterm=""))
    return "\n".join(
        lines[:_MAX_DIFF_LINES] + [f"... {len(lines) - _MAX_DIFF_LINES} more lines"] * (len(lines) > _MAX_DIFF_LINES)
    )
