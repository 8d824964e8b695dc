"""Moves what a shader samples, reads from an image and writes to one."""

from functools import reduce
from math import sqrt
from operator import add, mul

from msgspec.structs import replace

from gpuval.instrument.rounding.interpolation import Interpolation
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FORMATS, FloatControls
from gpuval.instrument.rounding.terms import Term
from gpuval.instrument.stored_nan import NAN_MARK
from gpuval.instrument.undefined_values import computes_with
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Dim, Glsl, ImageOperands, Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.places import Place

_GATHERS = (Op.ImageGather, Op.ImageDrefGather)
_AXES = {Dim._1D: 1, Dim._2D: 2, Dim._3D: 3, Dim.Cube: 3}
_LEVEL_OPERANDS = ImageOperands.Bias | ImageOperands.Lod | ImageOperands.Grad | ImageOperands.MinLod
_WITH_ONE_ID = 0x103FB  # the image operands that take one id; Grad takes two
_SINGLE = FORMATS[32]
_COORDINATE = replace(_SINGLE, largest=2.0**23)  # a larger one has no fraction left to pick a texel by


def _samples(i: Instruction) -> bool:
    return i.name.startswith("OpImageSample") and i.name.endswith("Lod")


def _with_liberties(mover: Mover, value: Term) -> Term:
    return mover.without_specials(mover.without_denormals(value.as_float(), _SINGLE), _SINGLE)


class ImageAccesses:
    """The instrument for image instructions."""

    def __init__(self, mover: Mover, flow: Flow, interpolation: Interpolation, controls: FloatControls) -> None:
        self.mover, self.flow, self.interpolation, self._controls = mover, flow, interpolation, controls

    def _holds_floats(self, type_id: int) -> bool:
        scalar = self.flow.ctx.types.scalar(type_id)
        return scalar.opcode == Op.TypeFloat and computes_with(self.flow.ctx, scalar)

    def before(self, original: Instruction, copy: Instruction) -> None:
        mover, type_of = self.mover, self.flow.ctx.type_of
        if original.opcode == Op.ImageWrite and self._holds_floats(type_id := type_of(original.args[2]).id):
            places = frozenset(self.flow.places_of(original.args[0]))
            copy.args[2] = self.before_writing(mover.writer.term(copy.args[2], type_id), places).id
        elif _samples(original) or original.opcode in _GATHERS:
            given = mover.writer.term(copy.args[1], type_of(original.args[1]).id)
            place = mover.without_specials(_with_liberties(mover, given), _COORDINATE)
            copy.args[1] = place.as_float(given.scalar).id

    def before_writing(self, texel: Term, places: frozenset[Place], first: int = 0) -> Term:
        """So that it can round either way to the image's format. `first` is the channel of its first component."""
        mover, value = self.mover, texel.as_float()
        names = ["write_absolute"] * 3 + ["write_alpha"]
        bound = mover.writer.join([mover.setting(name, places) for name in names[first : first + value.count]])
        bound += value.binade.at_least(FORMATS[16].tiny) * mover.setting("write_relative", places)
        moved = mover.move(value, bound)
        if not self._controls.by_width[texel.width].keeps_specials:
            # Once clamped, NaN and infinity could not be told from the numbers that stand in for them.
            special = abs(value).test(Op.FUnordGreaterThan, _SINGLE.largest)
            stored = mover.setting("stand_in").where(mover.setting("special") > 0.0, NAN_MARK)
            moved = stored.where(special & (mover.setting("normalised", places) > 0.0), moved)
        return moved.as_float(texel.scalar)

    def after(self, original: Instruction, copy: Instruction) -> int:
        """The id to use in place of the result, or 0."""
        reads = original.opcode in (Op.ImageFetch, Op.ImageRead) and self._holds_floats(original.type)
        samples = _samples(original)
        if not (reads or samples or original.opcode in (*_GATHERS, Op.ImageQueryLod)):
            return 0
        places = frozenset(self.flow.places_of(original.args[0]))
        if original.opcode == Op.ImageQueryLod:
            return self._queried_level(self.mover.writer.term(original.id, original.type), places).id
        texel = self.mover.writer.term(original.id, original.type)
        if not reads:
            lookup, own = _Lookup(self, original, copy, places), self.mover.setting("own_sampler", places) > 0.0
            if not self._holds_floats(original.type):
                return texel.where(own, lookup.at(lookup.moved_place())).id
            elsewhere = lookup.filtered() if samples else lookup.at(lookup.moved_place()).as_float()
            texel = lookup.if_aimed(texel.as_float().where(own, elsewhere))
        value, fact = texel.as_float(), self.mover.setting
        moved = self.mover.move(value, abs(value) * fact("read_relative", places) + fact("read_absolute", places))
        return moved.as_float(self.flow.ctx.types.scalar(original.type).id).id

    def _queried_level(self, result: Term, places: frozenset[Place]) -> Term:
        """By as much as two approximations of the scale factor can differ."""
        level, unclamped = result.as_float().parts
        step = self.mover.share() * (self.mover.setting("level_step", places) + 1.5)
        step = step.where(self.mover.setting("own_sampler", places).equals(0.0), 0.0)
        level = (level + step).glsl(Glsl.FClamp, 0.0, self.mover.setting("last_level", places))
        return self.mover.writer.join([level.where(unclamped > -2.0, 0.0), unclamped + step]).as_float(result.scalar)


class _Lookup:
    """One sample or gather, taken apart so that it can be made again elsewhere and at an explicit level."""

    def __init__(
        self, owner: ImageAccesses, original: Instruction, copy: Instruction, places: frozenset[Place]
    ) -> None:
        self._owner, self._mover, self._original, self._copy, self._places = owner, owner.mover, original, copy, places
        ctx, join = owner.flow.ctx, owner.mover.writer.join
        _, dim, _, arrayed = ctx.types[ctx.type_of(original.args[0]).element].args[:4]
        self._cube, self._compares = dim == Dim.Cube, "Dref" in original.name
        parts, axes = self._float(1).parts, _AXES[dim]
        self._reference = [self._float(2)] if self._compares else []
        self._place, self._layer = join(parts[:axes]), parts[axes : axes + arrayed]
        if "Proj" in original.name:
            self._place /= parts[axes]
            self._reference = [
                self._mover.move(x := each / parts[axes], x * (2.5 * _SINGLE.ulp)) for each in self._reference
            ]
        self._operands = self._image_operands(2 + (self._compares or original.opcode in _GATHERS))
        # A cube's face spans twice the major axis.
        self._major = reduce(Term.at_least, abs(self._place).parts) if self._cube else None
        sizes = [self._fact(name) for name in ("width", "height", "depth")[:axes]]
        self._size = sizes[0] if self._cube else join(sizes)
        self._span = self._major * 2.0 if self._major else sizes[0].like(1.0)
        self._level = sizes[0].like(0.0) if original.opcode in _GATHERS else self._moved_level()
        coarser = self._level.glsl(Glsl.Ceil).glsl(Glsl.NClamp, 0.0, self._fact("last_level"))
        self._texels = (self._size * (-coarser).glsl(Glsl.Exp2)).at_least(1.0)  # along each axis of that level

    def _fact(self, name: str) -> Term:
        return self._mover.setting(name, self._places)

    def _float(self, at: int) -> Term:
        mover, type_id = self._mover, self._owner.flow.ctx.type_of(self._original.args[at]).id
        value = mover.writer.term(self._copy.args[at], type_id).as_float()
        return value if at == 1 else _with_liberties(mover, value)  # the coordinate has had them

    def _image_operands(self, mask_at: int) -> dict[int, range]:
        """Where the ids of each are among the instruction's operands."""
        mask, found, at = sum(self._copy.args[mask_at : mask_at + 1]), {}, mask_at + 1
        for bit in (1 << n for n in range(mask.bit_length()) if mask >> n & 1):
            found[bit] = range(at, at := at + (2 if bit == ImageOperands.Grad else bool(bit & _WITH_ONE_ID)))
        return found

    def _moved_level(self) -> Term:
        given = {bit: list(map(self._float, ids)) for bit, ids in self._operands.items() if bit & _LEVEL_OPERANDS}
        step = self._fact("level_step")
        if ImageOperands.Lod in given:
            (level,) = given[ImageOperands.Lod]
            # A level that its few bits can hold stays, but a tie between two may go either way.
            tie = (step * 2.0**-8).where(level.glsl(Glsl.Fract).equals(0.5), 0.0)
            step = tie.where((level / step).glsl(Glsl.Fract).equals(0.0), step)
        else:
            level = self._scale_factor(given.get(ImageOperands.Grad)).glsl(Glsl.Log2)
        for bias in given.get(ImageOperands.Bias, ()):
            limit = self._fact("most_bias").where(self._mover.share() > 0.0, self._fact("least_bias"))
            level += bias.glsl(Glsl.FClamp, -limit, limit)
        level += self._mover.share() * step
        return reduce(Term.at_least, given.get(ImageOperands.MinLod, ()), level)

    def _slope(self, axis: int, given: Term | None) -> Term:
        """A cube's is that along its face. Devices may project each pixel of the quad first, and then subtract."""
        place, slope_of = self._place, self._owner.interpolation.slope
        slope = given or slope_of(place, axis)
        if not self._major:
            return slope
        x, y, z = (abs(part).equals(self._major) for part in place.parts)
        dx, dy, dz = (slope * place.glsl(Glsl.FSign)).parts
        slope -= place * (dz.where(z, dy.where(y, dx.where(x, 0.0))) / self._major)
        if given:
            return slope
        return (slope_of(place / self._major, axis) * self._major).where(self._mover.share() > 0.0, slope)

    def _scale_factor(self, given: list[Term] | None) -> Term:
        """Vulkan allows any from the largest derivative up to √2 times their sum."""
        place, lows, highs = self._place, [], []
        for slope in (self._slope(axis, given[axis] if given else None) for axis in (0, 1)):
            scale = self._size / self._span
            size, noise = abs(slope) * scale, abs(place) * scale * (4 * _SINGLE.ulp)
            lows += (size - noise).parts
            highs.append(reduce(add, (size + noise).parts) * sqrt(2))
        low, high = (reduce(Term.at_least, each).at_least(2.0**-60) for each in (lows, highs))
        return low.glsl(Glsl.FMix, high, self._mover.share() * 0.5 + 0.5).at_least(low)

    def moved_place(self) -> Term:
        """By the bits of a texel that a device may drop, and by the rounding of a large coordinate."""
        bound = self._span * self._fact("texel_step") / self._texels + abs(self._place) * (2 * _SINGLE.ulp)
        return self._mover.move(self._place, bound)

    def at(self, place: Term, level: Term | None = None) -> Term:
        writer, copy = self._mover.writer, self._copy
        start = [copy.args[0], writer.join(place.parts + self._layer).id, *(each.id for each in self._reference)]
        if copy.opcode in _GATHERS:
            return writer.op(copy.opcode, copy.type, *start, *copy.args[len(start) :])
        kept = {bit: ids for bit, ids in self._operands.items() if not bit & _LEVEL_OPERANDS}
        rest = [
            ImageOperands.Lod | sum(kept),
            (level or self._level).id,
            *(copy.args[at] for ids in kept.values() for at in ids),
        ]
        opcode = Op.ImageSampleDrefExplicitLod if self._compares else Op.ImageSampleExplicitLod
        return writer.op(opcode, copy.type, *start, *rest)

    def filtered(self) -> Term:
        """Each weight is rounded on its own, which moving the coordinate cannot show where the image is level.

        So a second sample, up to half a texel away, finds how much the texels around differ.
        """
        mover, place = self._mover, self.moved_place()
        value = self.at(place).as_float()
        # A NaN in the next level may spoil a sample even where that level has no weight.
        level = (self._level.at_least(0.0) + 1.0).where(self._fact("wild") * mover.setting("raised") > 0.0, self._level)
        beside = self.at(place + mover.share(place) * (self._span * 0.5 / self._texels), level).as_float()
        weight = self._fact("texel_step") * 2.0
        if self._major:
            # The texel beyond a cube's corner is the device's choice. The major axis adds a factor of a half.
            outside = ((abs(self._place) / self._major - 1.0) * self._texels + 1.0).at_least(0.0) * 0.5
            weight += reduce(mul, outside.parts) * 4.0
        bound = (
            abs(beside - value) * weight + abs(value) * self._fact("filter_relative") + self._fact("filter_absolute")
        )
        bound += self._fact("faint") * mover.setting("small") * (2 * _SINGLE.tiny)
        return mover.move(value, bound.where(self._fact("filtered") > 0.0, 0.0))

    def if_aimed(self, texel: Term) -> Term:
        """A cube's coordinates are divided by the major axis, so a direction of no length gives them as NaN."""
        if not self._major:
            return texel
        aimless = (self._major < _SINGLE.tiny) & (self._mover.setting("special") > 0.0)
        return self._mover.setting("stand_in").as_float(texel.scalar).where(aimless, texel)
