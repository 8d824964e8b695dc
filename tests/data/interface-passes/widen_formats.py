"""Stands for a layer whose driver has storage images of only a few formats."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import stage_edits as edits

from gpuval.passes import Builder, Contract, Op, Pass
from gpuval.spirv.enums import Capability, ImageFormat

FORMAT = 6  # among the operands of OpTypeImage
# Each format, with the one that stands in for it and the number of channels that it has itself.
WIDER = {
    ImageFormat.R8: (ImageFormat.Rgba8, 1),
    ImageFormat.Rg8: (ImageFormat.Rgba8, 2),
    ImageFormat.R16f: (ImageFormat.Rgba16f, 1),
    ImageFormat.Rg16f: (ImageFormat.Rgba16f, 2),
    ImageFormat.Rg32f: (ImageFormat.Rgba32f, 2),
    ImageFormat.R11fG11fB10f: (ImageFormat.Rgba16f, 3),
    ImageFormat.Rg16ui: (ImageFormat.Rgba16ui, 2),
    ImageFormat.Rg32ui: (ImageFormat.Rgba32ui, 2),
    ImageFormat.Rgba8: (ImageFormat.Rgba16, 4),
}


class WidenFormats(Pass):
    """Declare each storage image with a wider format, and read the channels that it gains as (0, 0, 0, 1)."""

    name = "widen-formats"
    contract = Contract(remap={})
    fault: str = ""  # "mask" hides a channel too many, and "no-mask" reads whatever the new channels hold

    def apply(self, ctx):
        images = [each for each in ctx.module.declarations if each.opcode == Op.TypeImage]
        narrow = {each.id: WIDER[each.args[FORMAT]] for each in images if each.args[FORMAT] in WIDER}
        for inst in [inst for function in ctx.module.functions for inst in function.instructions()]:
            if inst.opcode == Op.ImageRead and (found := narrow.get(ctx.type_of(inst.args[0]).id)):
                self._mask(ctx, inst, found[1] - (self.fault == "mask"))
        for image, (wider, _) in narrow.items():
            operands = list(ctx.definition(image).args)
            operands[FORMAT] = wider
            edits.change_type(ctx, image, operands)
        if any(wider == ImageFormat.Rgba16 for wider, _ in narrow.values()):
            ctx.add_capability(Capability.StorageImageExtendedFormats)

    def _mask(self, ctx, read, channels):
        count = ctx.types[read.type].count
        if count <= channels or self.fault == "no-mask":
            return
        builder, scalar = Builder.at(ctx, read), ctx.types.scalar(read.type).id
        defaults = [builder.constant(scalar, number) for number in (0, 0, 0, 1)]
        kept = builder.components(builder.emit(read.opcode, read.type, *read.args), read.type)[:channels]
        ctx.update(read, Op.CompositeConstruct, *kept, *defaults[channels:count])
