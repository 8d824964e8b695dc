"""Adapts an original and its rewrites alike, after the passes, so that both can run on Vulkan."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.pairs.interface.changes import InterfaceChange, interface_error, keep_real
from gpuval.passes.sites.site import Rewrite
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.opengl import OpenGlAdapter, is_for_opengl
from gpuval.spirv.ir.binary import read_module, word_offsets, write_module
from gpuval.spirv.ir.module import Module, encode_string
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.validation import validate_core

_ADAPTED = "it is a shader for OpenGL; both modules were adapted alike to run on Vulkan"


class Adapted(NamedTuple):
    """A module as it runs, with what adapting did to it."""

    binary: bytes
    moved: Mapping[int, int] | None = None  # each instruction's offset, by its old one; None if none moved
    lost: Mapping[Hashable, tuple[str, str]] = {}  # the name and value of each OpenGL setting that was dropped
    renamed: str = ""  # the name that its entry point had

    def offsets(self, old: tuple[int, ...]) -> tuple[int, ...]:
        """Return where the instructions at these offsets now are."""
        return old if self.moved is None else tuple(self.moved[at] for at in old)


def write_adapted(module: Module, origins: Sequence[int], original: bytes) -> Adapted:
    """Return an edited module, with where each instruction went. `origins` are those that it had before, in order."""
    if write_module(module, big_endian=False) == original:
        module.bound += 1  # so that it still counts as a rewrite, and is run
    moved = {inst.origin: at for inst, at in word_offsets(module).items() if inst.origin}
    following = 0  # stands in for an instruction that adapting removed
    for origin in reversed(origins):
        following = moved.setdefault(origin, following)
    return Adapted(write_module(module, big_endian=False), moved)


def move_rewrite(rewrite: Rewrite, old: Adapted, new: Adapted, adapt_earlier: Callable[[bytes], Adapted]) -> Rewrite:
    """Return a rewrite as `new` has it, with its sites at their new offsets and each pass's modules adapted too."""
    if old.moved is None and new.moved is None:
        return rewrite
    sites = [
        replace(site, original=old.offsets(site.original), rewrite=new.offsets(site.rewrite)) for site in rewrite.sites
    ]
    stages = []
    for stage in rewrite.stages:
        given, made = adapt_earlier(stage.given), adapt_earlier(stage.binary)
        epsilons = dict(zip(given.offsets(tuple(stage.epsilons)), stage.epsilons.values(), strict=True))
        stages.append(replace(stage, binary=made.binary, given=given.binary, epsilons=epsilons))
    return replace(rewrite, binary=new.binary, sites=tuple(sites), stages=tuple(stages))


class Adaptation:
    """The changes that one original and its rewrites need before they can run.

    A rewrite that renamed the only entry point gets the old name back, and a shader for OpenGL is turned into one for
    Vulkan. Other modules pass untouched.
    """

    def __init__(self, binary: bytes, ctx: Context) -> None:
        self._given, self._entries = binary, entry_points(ctx)
        self._opengl = OpenGlAdapter(ctx) if is_for_opengl(ctx) else None
        self._made: dict[bytes, Adapted] = {} if self._opengl else {binary: Adapted(binary)}

    @property
    def from_opengl(self) -> bool:
        return self._opengl is not None

    def why_unadaptable(self, binary: bytes) -> str | None:
        """Return why a module is too broken to adapt, or None."""
        return validate_core(binary) if self._opengl else None

    def of(self, binary: bytes) -> Adapted:
        """Return a module adapted. The original must be adapted before any rewrite."""
        if binary not in self._made:
            self._made[binary] = self._adapt(binary)
        return self._made[binary]

    def notes(self, rewrite: bytes) -> tuple[str, ...]:
        """Return notes on what adapting did. Raise a VerdictError if it would hide a change."""
        before, after = self.of(self._given).lost, self.of(rewrite)
        aspects = (
            InterfaceChange(what, was, after.lost.get(key, (what, was))[1], can_remap=False)
            for key, (what, was) in before.items()
        )
        if changes := list(keep_real(aspects)):
            raise interface_error(changes)
        notes = [_ADAPTED] if self.from_opengl else []
        if after.renamed:
            notes.append(f"the rewrite renames the entry point {self._entries[0].name} to {after.renamed}")
        return tuple(notes)

    def of_rewrite(self, rewrite: Rewrite) -> Rewrite:
        """Return the rewrite adapted, with its sites and stages at their new offsets."""
        return move_rewrite(rewrite, self.of(self._given), self.of(rewrite.binary), self._adapt_if_valid)

    def _adapt_if_valid(self, binary: bytes) -> Adapted:
        """Adapt a module from between two passes. One that is invalid stays as it is."""
        if binary in self._made or (binary and not self.why_unadaptable(binary)):
            return self.of(binary)
        return Adapted(binary)

    def _adapt(self, binary: bytes) -> Adapted:
        module = read_module(binary)
        ctx = Context(module)
        renamed = self._restore_name(ctx)
        if not (renamed or self._opengl):
            return Adapted(binary)
        origins = [inst.origin or 0 for inst in module.instructions()]
        lost = self._opengl.adapt(ctx) if self._opengl else {}
        original = b"" if binary == self._given else self.of(self._given).binary
        return write_adapted(module, origins, original)._replace(lost=lost, renamed=renamed)

    def _restore_name(self, ctx: Context) -> str:
        """Give the only entry point the original's name. Return the name that it had, or "" if it needed none."""
        entries = entry_points(ctx)
        if len(self._entries) != 1 or len(entries) != 1:
            return ""
        (original,), (entry,), (declaration,) = self._entries, entries, ctx.entry_points()
        if entry.model != original.model or entry.name == original.name:
            return ""
        function, *interface = declaration.operand_ids()
        ctx.update(declaration, declaration.opcode, entry.model, function, *encode_string(original.name), *interface)
        return entry.name or '""'
