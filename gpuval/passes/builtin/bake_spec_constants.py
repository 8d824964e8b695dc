"""The bake-spec-constants pass."""

import re
from dataclasses import dataclass

from gpuval.passes.base import PassError
from gpuval.passes.contract import Contract
from gpuval.passes.selective import SelectivePass
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.specialising import SPEC_SCALARS, bits_of, default_bits, specialise
from gpuval.spirv.enums import Decoration
from gpuval.spirv.ir.module import Instruction


@dataclass(frozen=True)
class BakeSpecConstants(SelectivePass):
    """Make specialisation constants plain ones, at their defaults or at values=ID:VALUE+NAME:VALUE."""

    name = "bake-spec-constants"

    values: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._parse_values()

    def apply(self, ctx: Context) -> None:
        specialise(ctx, self._choose_bits(ctx))

    def contract_for(self, ctx: Context) -> Contract:
        return Contract(baked={_spec_id(ctx, inst): bits for inst, bits in self._choose_bits(ctx).items()})

    def candidates(self, ctx: Context) -> list[Instruction]:
        """Return the first constant with each SpecId."""
        return list({_spec_id(ctx, inst): inst for inst in reversed(_list_constants(ctx))}.values())[::-1]

    def subject(self, ctx: Context, candidate: Instruction) -> tuple[str, str]:
        return f"specialisation constant {_spec_id(ctx, candidate)} {ctx.name(candidate.id)}".strip(), ""

    def _parse_values(self) -> dict[str, str]:
        """Return the text of each value in the option `values`, by its SpecId or its name."""
        pairs = [item.partition(":") for item in re.split(r"\+(?=[^+]*:)", self.values)] if self.values else []
        if not all(key and value for key, _, value in pairs) or len({key for key, _, _ in pairs}) < len(pairs):
            raise ValueError(f"values must give each constant once, such as 0:16+radius:1.5, not {self.values!r}")
        return {key: value for key, _, value in pairs}

    def _choose_bits(self, ctx: Context) -> dict[Instruction, int]:
        """Return the bits that each constant to bake gets: the value that was given, or else its default."""
        constants = _list_constants(ctx)
        if not constants:
            return {}
        chosen = {_spec_id(ctx, constant) for constant in self.chosen(self.candidates(ctx))}
        texts: dict[int, str] = {}  # by SpecId
        for key, text in self._parse_values().items():
            named = [each for each in constants if key in (str(_spec_id(ctx, each)), ctx.name(each.id))]
            if not named:
                raise PassError(f"the module has no specialisation constant {key}")
            texts |= {_spec_id(ctx, constant): text for constant in named}
        bits = {}
        for constant in constants:
            if (spec_id := _spec_id(ctx, constant)) in chosen:
                text = texts.get(spec_id, "")
                bits[constant] = bits_of(text, ctx.types[constant.type]) if text else default_bits(ctx, constant)
        return bits


def _list_constants(ctx: Context) -> list[Instruction]:
    return [i for i in ctx.module.declarations if i.opcode in SPEC_SCALARS and ctx.decoration(i.id, Decoration.SpecId)]


def _spec_id(ctx: Context, constant: Instruction) -> int:
    return (ctx.decoration(constant.id, Decoration.SpecId) or (0,))[0]
