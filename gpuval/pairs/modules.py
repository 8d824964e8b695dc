"""Reads, rewrites and validates an original and its rewrite on the host, so that they are ready for any device."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.compare.arrays import Tolerance
from gpuval.harness.resources.pins import NO_PINS, Pins
from gpuval.harness.resources.seeds import Seed
from gpuval.pairs.adapting import Adaptation
from gpuval.pairs.pass_failures import pass_failure
from gpuval.pairs.remap.claims import Claim
from gpuval.pairs.remap.fitting import NO_HOST_CHANGES, HostChanges, fit_rewrite
from gpuval.passes.base import PassError
from gpuval.passes.pipeline import apply_passes, parse_passes, split_chain
from gpuval.passes.sites.align import compare_modules
from gpuval.passes.sites.site import Rewrite
from gpuval.results.failures import OtherStageError, VerdictError
from gpuval.results.result import Doubt, DoubtKind, Verdict
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import MAGIC, read_module, write_module
from gpuval.spirv.ir.source_text import built_for_opengl
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.validation import breaches, unwaived, validate


class ModulePair(Struct, frozen=True):
    """An original module and its rewrite, with what the user fixed for running them."""

    name: str
    original: bytes  # little-endian, as is the rewrite
    rewrite: Rewrite
    pins: Pins = NO_PINS
    tolerances: Mapping[str, Tolerance] = {}  # by output, where not the run's
    more_pins: tuple[Pins, ...] = ()  # for the other points of a case's sweep
    vertex: "ModulePair | None" = None  # a case's vertex shader, which is judged beside its fragment shader
    notes: tuple[str, ...] = ()  # on how the two were made
    doubts: tuple[Doubt, ...] = ()
    is_remapped: bool = False  # the rewrite's resources were matched to the original's by their names
    claims: tuple[Claim, ...] = ()  # what it then expects where, which the other stage of a draw must agree with
    is_linked: bool = False  # it is one of two stages that are judged only together, by their picture
    # For the vertex shader of those: the locations that the fragment shader reads, in the original and in the rewrite.
    locations_read: tuple[frozenset[int], ...] = ()
    seeds: tuple[Seed, ...] = ()  # for the shader of a frame: what some of its steps gave it

    @property
    def all_pins(self) -> tuple[Pins, ...]:
        return self.pins, *self.more_pins

    def with_pins(self, all_pins: Iterable[Pins]) -> "ModulePair":
        """Return the pair with these pins, one for each point of its sweep."""
        first, *more = all_pins
        return replace(self, pins=first, more_pins=tuple(more))

    @property
    def vertex_rewrite(self) -> bytes | None:
        """The rewrite of the vertex shader that a case draws with, or that shader itself if it is not judged."""
        if self.pins.vertex and self.vertex:
            return self.vertex.rewrite.binary
        return self.pins.vertex

    @property
    def changed(self) -> bool:
        return self.original != self.rewrite.binary


class _CheckedOriginal:
    """An original that was found valid and was adapted to Vulkan. It checks its rewrites by the same rules."""

    def __init__(self, binary: bytes, name: str, rewrite: Callable[[], bytes], waived: Sequence[str]) -> None:
        """Raise an error unless the module can run. `waived` are the rules of Vulkan that it may break.

        `rewrite` is called only for a stage that gpuval does not run, which is passed over if nothing changed.
        """
        module = read_module(binary, name)
        ctx = Context(module)
        entries = entry_points(ctx)
        if (entries or module.graphs) and not any(entry.runnable for entry in entries):
            stage = entries[0].stage if entries else "graph"
            if little_endian(rewrite()) != little_endian(binary):
                raise UnsupportedError(f"this {stage} shader was changed, and gpuval does not run that stage")
            raise OtherStageError(f"gpuval runs compute, vertex and fragment shaders, and this is a {stage} shader")
        self.given, self._has_graph = little_endian(binary), bool(module.graphs)
        self._waivers = bool(waived)
        self.adaptation = Adaptation(self.given, ctx)
        if complaint := self.adaptation.why_unadaptable(self.given):
            raise InputError(f"{name}: invalid before any pass: {complaint}")
        self.binary = self.adaptation.of(self.given).binary
        self._ctx = ctx if self.binary == self.given else Context(read_module(self.binary))
        if complaint := unwaived(self.binary, waived):
            if self.adaptation.from_opengl:
                raise UnsupportedError(f"Vulkan does not take this shader for OpenGL: {complaint}")
            built = f" as SPIR-V 1.{module.version[1]} (see --target-env)" if name.lower().endswith(".spvasm") else ""
            raise InputError(f"{name}: invalid before any pass{built}: {complaint}")

    def find_fault(self, rewrite: bytes) -> str | None:
        """Return why a rewrite is invalid, or None. It may break a waived rule only if the original does."""
        if rewrite == self.given:
            return None
        like = read_module(self.binary) if self._waivers else None
        return self.adaptation.why_unadaptable(rewrite) or validate(self.adaptation.of(rewrite).binary, like)

    def pair_with(self, name: str, given: bytes, rewrite: Rewrite, host: HostChanges) -> ModulePair:
        """Return the pair, with notes and doubts on how it was made. `given` is the rewrite before it was adapted."""
        notes, doubts = list(self.adaptation.notes(given)), []
        fitted = fit_rewrite(self.binary, self._ctx, rewrite, host)
        if self._waivers and (rules := [each.rule for each in breaches(self.binary).found if each.rule]):
            verb = "are" if len(rules) > 1 else "is"
            notes.append(f"it breaks {' and '.join(rules)}, which {verb} waived")
            if given != self.given and breaches(rewrite.binary).hidden:
                doubts.append("spirv-val cannot see past a waived rule, so the rewrite may break others of Vulkan's")
        if self._has_graph and given != self.given:
            doubts.append("the module has a graph, which gpuval does not run")
        return ModulePair(
            name,
            self.binary,
            fitted.rewrite,
            notes=(*notes, *fitted.notes),
            doubts=(*(Doubt(DoubtKind.UNOBSERVABLE, text) for text in doubts), *fitted.doubts),
            is_remapped=fitted.is_remapped,
            claims=fitted.claims,
        )


def rewritten(
    name: str, binary: bytes, passes: Sequence[str], waived: Sequence[str] = (), host: HostChanges = NO_HOST_CHANGES
) -> ModulePair:
    """Apply the passes to a module, and return it with its rewrite. Raise a VerdictError if a pass makes it invalid."""
    set_up, passes = split_chain(passes)
    if set_up:
        pair = rewritten(name, _apply_set_up(name, binary, set_up, waived), passes, waived, host)
        note = f"both modules went through {' and '.join(set_up)} first, which was not checked"
        return replace(pair, notes=(*pair.notes, note))

    def apply() -> Rewrite:
        try:
            return apply_passes(little_endian(binary), parse_passes(passes), name)
        except PassError as error:
            raise pass_failure(error, little_endian(binary), parse_passes(passes), waived) from None

    original = _CheckedOriginal(binary, name, lambda: apply().binary if passes else binary, waived)
    rewrite = apply()
    if original.find_fault(rewrite.binary):
        culprit = next(stage for stage in rewrite.stages if original.find_fault(stage.binary))
        complaint = original.find_fault(culprit.binary)
        raise VerdictError(Verdict.INVALID, f"{culprit.spec} makes the module invalid: {complaint}")
    rewrite = replace(rewrite, binary=little_endian(rewrite.binary))
    return original.pair_with(name, rewrite.binary, original.adaptation.of_rewrite(rewrite), host)


def _apply_set_up(name: str, binary: bytes, passes: Sequence[str], waived: Sequence[str]) -> bytes:
    """Return the module that stands as the original. A set-up pass that fails is an error, as it is not under test."""
    given = _CheckedOriginal(binary, name, lambda: binary, waived) if _is_runnable(binary, name) else None
    try:
        made = apply_passes(little_endian(binary), parse_passes(passes), name, checked=False).binary
    except PassError as error:
        raise InputError(f"{error} (a set-up pass)") from None
    if given and (complaint := given.find_fault(made)):
        raise InputError(f"{name}: the set-up passes make the module invalid: {complaint}")
    return made


def _is_runnable(binary: bytes, name: str) -> bool:
    return any(entry.runnable for entry in entry_points(Context(read_module(binary, name))))


def paired(
    name: str,
    binary: bytes,
    given: bytes,
    paths: tuple[str, str],
    waived: Sequence[str] = (),
    host: HostChanges = NO_HOST_CHANGES,
) -> ModulePair:
    """Pair a module with the rewrite that was `given` for it, and find the sites. `paths` name the two in messages."""
    original_path, rewrite_path = paths

    def read() -> bytes:
        return write_module(read_module(given, rewrite_path), big_endian=False)

    original, rewrite = _CheckedOriginal(binary, original_path, read, waived), read()
    if not original.adaptation.from_opengl and built_for_opengl(read_module(rewrite)):
        advice = "if both are for OpenGL, give --target-env opengl"
        reason = f"{rewrite_path} builds only for OpenGL, and the original for Vulkan"
        raise VerdictError(Verdict.INVALID, f"{reason}; {advice}")
    if complaint := original.find_fault(rewrite):
        raise VerdictError(Verdict.INVALID, f"{rewrite_path} is invalid: {complaint}")
    pair = original.pair_with(name, rewrite, Rewrite(original.adaptation.of(rewrite).binary), host)
    return replace(pair, rewrite=compare_modules(pair.original, pair.rewrite.binary))


def little_endian(binary: bytes) -> bytes:
    """Return the module with its words in the host's order, as Vulkan takes them."""
    return binary if binary[0] == MAGIC & 0xFF else write_module(read_module(binary), big_endian=False)
