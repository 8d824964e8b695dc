"""Inputs such as an application gives, guessed from their types, their names and what the shader tests them for."""

import re
from collections import defaultdict
from collections.abc import Collection
from enum import Enum

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.values import Dice, InputGenerator
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.image_sizes import image_sizes
from gpuval.instrument.launch import Inputs
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.module import Instruction

_MAX_VALUES = 1 << 20  # a longer array keeps the values that it has
_MAX_MODE = 1 << 16
_NEAR, _FAR, _FOCAL = 0.1, 64.0, 1.25


class Meaning(Enum):
    """What the name of an input says that it holds. Each value is a pattern for one word of the name."""

    INDEX = "index|indices|idx|ids?|joints?|bones?|layer|slot"
    COORDINATE = "uvw?s?|texcoords?|st"
    FRACTION = "colou?rs?|tint|albedo|diffuse|ambient|specular|weights?|roughness|metallic|alpha|factor|bias|amount"
    DIRECTION = "normals?|nrm|norm|(bi)?tangent|binormal|dir|direction|axis"
    POSITION = "pos|positions?|cent(er|re)|origin|eye|translation|ndc|vec|vel|velocity"
    SIZE = "resolution|viewport|screen|extent|dims?|dimensions?|width|height"
    STEP = "dt|delta"
    TIME = "time|seconds"
    GAMMA = "gamma"
    EXPONENT = "exponent|shininess|power"
    ANGLE = "angle"
    ROTATION = "rot|rotations?|quat|quaternions?|orientations?"
    FAR = "z?far"
    LOW = "z?near|min|minimum|start|begin|low|lo|lower"
    HIGH = "max|maximum|end|high|hi|upper"
    SCALE = "radius|range|scale|exposure|intensity|strength|distance"
    COUNT = "n|num|count|len|length|size|total"
    UNKNOWN = ""


_USUAL = (0.0625, 0.9375)
_RANGES = {
    Meaning.COORDINATE: (0.0, 1.0),
    Meaning.POSITION: (-2.0, 2.0),
    Meaning.STEP: (0.005, 0.05),
    Meaning.TIME: (0.0, 1000.0),
    Meaning.GAMMA: (1.8, 2.4),
    Meaning.EXPONENT: (2.0, 32.0),
    Meaning.ANGLE: (0.0, 6.25),
    Meaning.ROTATION: (0.0, 6.25),
    Meaning.FAR: (16.0, 256.0),
    Meaning.LOW: (0.0625, 0.375),
    Meaning.HIGH: (0.625, 0.9375),
    Meaning.SCALE: (0.5, 4.0),
}
_OVERRULING = (Meaning.STEP, Meaning.FAR, Meaning.LOW, Meaning.HIGH)  # wherever they stand, as in deltaTime
_FINISHES = {"roughness", "smoothness", "gloss", "glossiness", "metallic"}
_POINTING = {"n", "l", "view"}  # as the names of vectors
_PROJECTING = re.compile(r"proj|[mw]?vp$|persp|clip|light|shadow")


def words_of(name: str) -> list[str]:
    """Of its last part, as in `ubo.lightPos0`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(".")[2])]


def meaning_of(name: str) -> Meaning:
    """The last word that has one decides: a `normalScale` is a scale."""
    found = [each for word in reversed(words_of(name)) for each in Meaning if re.fullmatch(each.value, word)]
    return next((each for each in (*_OVERRULING, *found) if each in found), Meaning.UNKNOWN)


class PlausibleInputs:
    """Gives the free inputs of one dispatch or draw their values."""

    def __init__(self, values: InputGenerator, kept: Collection[InputField] = ()) -> None:
        """The columns in `kept` stay as they come."""
        builder = self._builder = values.builder
        self._columns = [c for c in values.free if c not in kept and c.memory.role != "spec" and not c.memory.views]
        self._modes = _modes(values, builder.flow)
        normalised = (i.args[2] for i in builder.flow.code if builder.flow.ctx.extended(i) == (GLSL, Glsl.Normalize))
        self._normalised = {own[0] for id in normalised if len(own := values.feeding(builder.flow, [id])) == 1}
        self._image_sizes = dict(image_sizes(builder.flow, builder.memories, self._columns))

    def over(self, inputs: Inputs, dice: Dice, number: int) -> Inputs:
        """`number` counts the sets of inputs, so that each mode gets its turn."""
        for at, column in enumerate(self._columns):
            if column.field.size <= _MAX_VALUES and (values := self._values(column, dice, number, at)) is not None:
                inputs = column.set(inputs, values)
        return inputs

    @property
    def finishes(self) -> list[InputField]:
        """The settings of a material, each of which an artist takes from one end to the other."""
        floats = (c for c in self._columns if c.field.dtype[1] == "f" and c.field.kind != "texel")
        fractions = (c for c in floats if meaning_of(c.field.name) in (Meaning.FRACTION, Meaning.UNKNOWN))
        return [c for c in fractions if not _FINISHES.isdisjoint(words_of(c.field.name))]

    def with_finishes(self, inputs: Inputs, high: bool) -> Inputs:
        for column in self.finishes:
            inputs = column.set(inputs, np.full(column.field.shape, _USUAL[high]))
        return inputs

    def _values(self, column: InputField, dice: Dice, number: int, at: int) -> Array | None:
        field, meaning = column.field, meaning_of(column.field.name)
        floats, inner = field.dtype[1] == "f", field.shape[field.array_axes :]
        if field.kind == "texel":
            return _cut_out(dice, field.shape) if floats and number % 4 < 2 else None
        if field.kind == "bool":
            return None
        if column in self._image_sizes:
            return self._image_sizes[column]
        if column in self._modes:
            modes = np.array(self._modes[column])
            turn = dice.below(len(modes), field.shape)
            return np.asarray(modes[turn if field.array_axes or number >= len(modes) else (number + at) % len(modes)])
        if meaning is Meaning.SIZE and not field.array_axes and len(inner) < 2 and inner != (3,):
            return self._size(column)
        if not floats:
            return self._integers(column, meaning, dice)
        if inner == (3,) and meaning in (Meaning.UNKNOWN, Meaning.COUNT):
            points = column in self._normalised or not _POINTING.isdisjoint(words_of(field.name)[-1:])
            meaning = Meaning.DIRECTION if points else meaning
        if inner == (4,) and (meaning is Meaning.ROTATION or words_of(field.name) == ["q"]):
            return _unit_vectors(dice, field.shape)  # a quaternion
        return _transforms(dice, column) if len(inner) == 2 else _floats(dice, column, meaning)

    def _size(self, column: InputField) -> Array:
        words, size = words_of(column.field.name), np.array(self._builder.grid[:2], np.float64)
        if self._builder.flow.interface.entry.stage == "fragment":  # a flat draw is the top of a screen
            size[1] = max(size[1], size[0] * 9 // 16)
        size = 1 / size if column.field.dtype[1] == "f" and {"inv", "inverse", "rcp"} & {*words} else size
        return np.resize(size, column.field.shape) if column.field.shape else np.asarray(size[int("height" in words)])

    def _integers(self, column: InputField, meaning: Meaning, dice: Dice) -> Array:
        shape, builder = column.field.shape, self._builder
        if meaning is Meaning.INDEX or column.memory.role in ("varying", "attribute"):
            return dice.below(3, shape) + (meaning is not Meaning.INDEX)
        if column.field.array_axes:
            return 1 + dice.below(15, shape)
        if meaning is Meaning.COUNT and builder.flow.interface.entry.has_workgroups and not shape:
            return np.asarray(max(1, builder.grid[0] - 3 * dice.pick((0, 1))))
        return dice.below(3, shape) + {Meaning.LOW: 0, Meaning.HIGH: 4}.get(meaning, 2)


def _modes(values: InputGenerator, flow: Flow) -> dict[InputField, list[int]]:
    """For each integer that is tested for constants: those, and one on each side. A switch takes only its cases."""
    found: dict[InputField, set[int]] = defaultdict(set)
    for i in flow.code:
        tested, constants = i.args[:1], list[int]()
        if i.opcode == Op.Switch:
            constants = list(switch_cases(i))
            constants += [max(constants, default=0) + 1] * _has_default(flow, i)
        elif i.opcode in COMPARES and not COMPARES[i.opcode].floating:
            tested = [id for id in i.args if not flow.ctx.constants.get(id)]
            given = [c.bits for c in flow.ctx.constants.operands(i) if c and c.type.opcode == Op.TypeInt]
            constants = [value for each in given for value in (each, each + 1, 0)]
        if constants and len(tested) == 1 and (column := _integer_read(values, flow, tested[0])):
            found[column] |= {value for value in constants if 0 <= value < _MAX_MODE}
    return {column: sorted(modes) for column, modes in found.items() if modes}


def _has_default(flow: Flow, switch: Instruction) -> bool:
    """Where the source has none, some compilers still give it an empty block."""
    header, default = (flow.ctx.block_of(each) for each in (switch, flow.ctx.definition(switch.args[1])))
    if not (header and header.merge and default) or default.id == header.merge.args[0]:
        return False
    return any(i.opcode not in (Op.Branch, Op.Line, Op.NoLine) for i in default.body)


def _integer_read(values: InputGenerator, flow: Flow, id: int) -> InputField | None:
    """The input that this value is, if it is one."""
    at = flow.ctx.definition(id)
    if at.opcode not in (Op.Load, Op.Bitcast):
        return None
    root, indices = flow.origin(at.args[0])
    sources = [(flow.places[root.id], flow.members(root, indices))] if root.id in flow.places else flow.sources([id])
    own = (c for c in values.free if [(c.memory.place, c.field.members)] == sources and c.field.dtype[1] != "f")
    return next(own, None)


def _cut_out(dice: Dice, shape: tuple[int, ...]) -> Array:
    """Noise, with patches that are wholly clear and wholly opaque."""
    texels = dice.unit(shape)
    if len(shape) > 2 and shape[-1] == 4:
        rows, across = (np.arange(n) // 4 for n in shape[-3:-1])
        patches = dice.below(4, shape[:-1])[..., rows[:, None], across]
        texels[..., 3] = np.where(patches < 2, patches, texels[..., 3])
    return texels


def _unit_vectors(dice: Dice, shape: tuple[int, ...]) -> Array:
    values = dice.unit(shape) * 2 - 1
    return np.asarray(values / np.sqrt((values * values).sum(axis=-1, keepdims=True)))


def _floats(dice: Dice, column: InputField, meaning: Meaning) -> Array:
    shape, inner = column.field.shape, column.field.shape[column.field.array_axes :]
    if meaning is Meaning.INDEX:
        return dice.below(3, shape)
    low, high = _RANGES.get(meaning, _USUAL)
    values = np.asarray(low + dice.unit(shape) * (high - low))
    if meaning is Meaning.DIRECTION and inner:
        values[..., :3] = _unit_vectors(dice, values[..., :3].shape)
    if meaning in (Meaning.DIRECTION, Meaning.POSITION) and inner == (4,):
        values[..., 3] = meaning is Meaning.POSITION or "tangent" in words_of(column.field.name)
    return values


def _transforms(dice: Dice, column: InputField) -> Array:
    """A rotation and a shift, a perspective, or a view through a perspective. The last two axes are column and row."""
    shape, name = column.field.shape, "".join(words_of(column.field.name))
    w, x, y, z = np.moveaxis(_unit_vectors(dice, (*shape[:-2], 4)), -1, 0)
    rigid = np.zeros((*shape[:-2], 4, 4))
    rigid[..., 0, :3] = np.stack([1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)], axis=-1)
    rigid[..., 1, :3] = np.stack([2 * (x * y - z * w), 1 - 2 * (x * x + z * z), 2 * (y * z + x * w)], axis=-1)
    rigid[..., 2, :3] = np.stack([2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)], axis=-1)
    rigid[..., 3, :3], rigid[..., 3, 3] = dice.unit((*shape[:-2], 3)) - 0.5, 1
    projects = _PROJECTING.search(name) and "inv" not in name and shape[-2:] == (4, 4)
    if projects or "view" in name:
        rigid[..., 3, 2] -= 4
    if not projects:
        return rigid[..., : shape[-2], : shape[-1]]
    if name.startswith(("proj", "persp")) and "view" not in name:
        rigid[...] = np.eye(4)
    across, down, depth, one = np.moveaxis(rigid, -1, 0)
    return np.stack([_FOCAL * across, _FOCAL * down, (depth + _NEAR * one) * _FAR / (_NEAR - _FAR), -depth], axis=-1)
