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
        self._given()

    def apply(self, ctx: Context) -> None:
        specialise(ctx, self._bits(ctx))

    def contract_for(self, ctx: Context) -> Contract:
        return Contract(baked={_spec_id(ctx, inst): bits for inst, bits in self._bits(ctx).items()})

    def candidates(self, ctx: Context) -> list[Instruction]:
        """One for each SpecId."""
        return list({_spec_id(ctx, inst): inst for inst in reversed(_constants(ctx))}.values())[::-1]

    def subject(self, ctx: Context, candidate: Instruction) -> tuple[str, str]:
        return f"specialisation constant {_spec_id(ctx, candidate)} {ctx.name(candidate.id)}".strip(), ""

    def _given(self) -> dict[str, str]:
        pairs = [item.partition(":") for item in re.split(r"\+(?=[^+]*:)", self.values)] if self.values else []
        if not all(key and value for key, _, value in pairs) or len({key for key, _, _ in pairs}) < len(pairs):
            raise ValueError(f"values must give each constant once, such as 0:16+radius:1.5, not {self.values!r}")
        return {key: value for key, _, value in pairs}

    def _bits(self, ctx: Context) -> dict[Instruction, int]:
        constants, texts = _constants(ctx), dict[int, str]()
        chosen = {_spec_id(ctx, inst) for inst in self.chosen(self.candidates(ctx))}
        for key, text in self._given().items() if constants else ():
            if not (ids := {_spec_id(ctx, i) for i in constants if key in (str(_spec_id(ctx, i)), ctx.name(i.id))}):
                raise PassError(f"the module has no specialisation constant {key}")
            texts |= dict.fromkeys(ids, text)
        return {
            inst: bits_of(texts[id], ctx.types[inst.type]) if id in texts else default_bits(ctx, inst)
            for inst in constants
            if (id := _spec_id(ctx, inst)) in chosen
        }


def _constants(ctx: Context) -> list[Instruction]:
    return [i for i in ctx.module.declarations if i.opcode in SPEC_SCALARS and ctx.decoration(i.id, Decoration.SpecId)]


def _spec_id(ctx: Context, constant: Instruction) -> int:
    return (ctx.decoration(constant.id, Decoration.SpecId) or (0,))[0]
