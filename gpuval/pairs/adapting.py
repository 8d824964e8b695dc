"""What is done alike to an original and its rewrites, after the passes, so that both can run on Vulkan."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.passes.sites.site import PassOutput, Rewrite
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict, Witness
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.opengl import OpenGlAdapter, is_for_opengl
from gpuval.spirv.ir.binary import read_module, word_offsets, write_module
from gpuval.spirv.ir.module import encode_string
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.tools.validation import validate_core

_ADAPTED = "it is a shader for OpenGL; both modules were adapted alike to run on Vulkan"


class Adapted(NamedTuple):
    """A module as it runs."""

    binary: bytes
    moved: Mapping[int, int] | None = None  # each instruction's offset, by its old one; None if none moved
    lost: Mapping[Hashable, tuple[str, str]] = {}  # what it no longer shows, by name and value
    renamed: str = ""  # the name that its entry point had

    def offsets(self, old: tuple[int, ...]) -> tuple[int, ...]:
        return old if self.moved is None else tuple(self.moved[at] for at in old)


class Adaptation:
    """Gives back the one entry point's name, and turns OpenGL's ways into Vulkan's. Other modules pass untouched."""

    def __init__(self, binary: bytes, ctx: Context) -> None:
        self._given, self._entries = binary, entry_points(ctx)
        self._opengl = OpenGlAdapter(ctx) if is_for_opengl(ctx) else None
        self._made: dict[bytes, Adapted] = {} if self._opengl else {binary: Adapted(binary)}

    @property
    def from_opengl(self) -> bool:
        return self._opengl is not None

    def unfit(self, binary: bytes) -> str | None:
        """Why a module cannot even be adapted."""
        return validate_core(binary) if self._opengl else None

    def of(self, binary: bytes) -> Adapted:
        """The original must be the first."""
        if binary not in self._made:
            self._made[binary] = self._adapted(binary)
        return self._made[binary]

    def notes(self, rewrite: bytes) -> tuple[str, ...]:
        """Raises the verdict where adapting would hide a change."""
        before, after = self.of(self._given).lost, self.of(rewrite)
        for key, (what, was) in before.items():
            if (now := after.lost.get(key, (what, was))[1]) != was:
                reason = f"the rewrite changes the interface: {what} was {was} and is now {now}"
                raise VerdictError(Verdict.DIFFERS, reason, Witness(element=what, original=was, rewrite=now))
        notes = [_ADAPTED] * self.from_opengl
        if after.renamed:
            notes.append(f"the rewrite renames the entry point {self._entries[0].name} to {after.renamed}")
        return tuple(notes)

    def of_rewrite(self, rewrite: Rewrite) -> Rewrite:
        """With its sites and stages where they now are."""
        old, new = self.of(self._given), self.of(rewrite.binary)
        if old.moved is None and new.moved is None:
            return rewrite
        sites = (replace(s, original=old.offsets(s.original), rewrite=new.offsets(s.rewrite)) for s in rewrite.sites)
        return replace(rewrite, binary=new.binary, sites=tuple(sites), stages=tuple(map(self._stage, rewrite.stages)))

    def _stage(self, stage: PassOutput) -> PassOutput:
        """What is invalid between two passes stays as it is."""
        given, made = (
            self.of(binary) if binary in self._made or (binary and not self.unfit(binary)) else Adapted(binary)
            for binary in (stage.given, stage.binary)
        )
        epsilons = dict(zip(given.offsets(tuple(stage.epsilons)), stage.epsilons.values(), strict=True))
        return replace(stage, binary=made.binary, given=given.binary, epsilons=epsilons)

    def _adapted(self, binary: bytes) -> Adapted:
        ctx = Context(module := read_module(binary))
        renamed = self._name_back(ctx)
        if not (renamed or self._opengl):
            return Adapted(binary)
        origins = [inst.origin or 0 for inst in module.instructions()]
        lost = self._opengl.adapt(ctx) if self._opengl else {}
        if binary != self._given and write_module(module, big_endian=False) == self.of(self._given).binary:
            module.bound += 1  # so that it still counts as a rewrite, and is run
        moved = {inst.origin: at for inst, at in word_offsets(module).items() if inst.origin}
        following = 0  # stands in for an instruction that adapting removed
        for origin in reversed(origins):
            following = moved.setdefault(origin, following)
        return Adapted(write_module(module, big_endian=False), moved, lost, renamed)

    def _name_back(self, ctx: Context) -> str:
        if len(self._entries) != 1 or len(theirs := entry_points(ctx)) != 1:
            return ""
        if theirs[0].model != self._entries[0].model or theirs[0].name == self._entries[0].name:
            return ""
        (entry,) = ctx.entry_points()
        ctx.update(
            entry, entry.opcode, *entry.args[:2], *encode_string(self._entries[0].name), *entry.operand_ids()[1:]
        )
        return theirs[0].name or '""'
