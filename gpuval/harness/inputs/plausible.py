"""Makes inputs such as an application gives, from their types, their names and what the shader tests them for.

The audit uses these to tell a hazard that ordinary values show from one that needs extreme ones. It asks for several
numbered sets. A *mode* is an integer input that the shader compares with constants, and it takes each in turn. A
*finish* is a setting of a material, such as roughness. The ranges below are guesses at what is usual, and no limits.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from enum import Enum

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.values import Dice, InputGenerator, draw_declared
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.image_sizes import image_sizes
from gpuval.harness.resources.screen_sizes import Size, SizeUniform, find_size_uniforms
from gpuval.instrument.launch import Inputs
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.tools.declared_ranges import DeclaredRange

_MAX_VALUES = 1 << 20  # a longer array keeps the values that it has
_MAX_MODE = 1 << 16  # a larger constant is taken for a mask or a sentinel
_CAMERA_DISTANCE = 4  # from the origin, so that positions lie in front of it
_ALPHA_PATCH = 4  # the side of a square of texels that is all clear or all opaque
_INDEX_LIMIT = 3  # an index below this fits nearly any array
_NEAR, _FAR, _FOCAL = 0.1, 64.0, 1.25  # of a perspective projection


class Meaning(Enum):
    """A kind of thing that the name of an input says it holds. Each value is a pattern for one word of the name."""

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


_USUAL_RANGE = (0.0625, 0.9375)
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
    """Return the words in the last part of a name: "light" and "pos" for `ubo.lightPos0`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(".")[2])]


def meaning_of(name: str) -> Meaning:
    """Return what a name means. The last word that has a meaning decides: a `normalScale` is a scale."""
    found = [meaning for word in reversed(words_of(name)) for meaning in Meaning if re.fullmatch(meaning.value, word)]
    for meaning in _OVERRULING:
        if meaning in found:
            return meaning
    return found[0] if found else Meaning.UNKNOWN


class PlausibleInputs:
    """A generator of plausible values for the free inputs of one dispatch or draw."""

    def __init__(self, values: InputGenerator, kept: Collection[InputField] = ()) -> None:
        """The inputs in `kept` stay as they come."""
        self._builder = builder = values.builder
        self._fields = [
            each for each in values.free if each not in kept and each.role != "spec" and not each.block.views
        ]
        self._modes = _find_modes(values, builder.flow)
        self._normalised = _find_normalised(values, builder.flow)
        self._image_sizes = dict(image_sizes(builder.flow, builder.blocks, self._fields))
        self.sizes = {each.input_field: each for each in find_size_uniforms(builder.flow, self._fields)}

    def over(self, inputs: Inputs, dice: Dice, number: int) -> Inputs:
        """Return the inputs with plausible values laid over them. `number` counts the sets, to give modes turns."""
        for position, input_field in enumerate(self._fields):
            if input_field.field.size <= _MAX_VALUES:
                values = self._values_for(input_field, dice, number, position)
                if values is not None:
                    inputs = input_field.set(inputs, values)
        return inputs

    @property
    def finishes(self) -> list[InputField]:
        """The settings of a material, such as roughness, each of which an artist takes from one end to the other."""
        return [
            each
            for each in self._fields
            if each.is_float
            and each.field.kind != "texel"
            and meaning_of(each.field.name) in (Meaning.FRACTION, Meaning.UNKNOWN)
            and not _FINISHES.isdisjoint(words_of(each.field.name))
        ]

    def with_finishes(self, inputs: Inputs, high: bool) -> Inputs:
        """Return the inputs with all those settings near their high end, or near their low end."""
        lowest, highest = _USUAL_RANGE
        for finish in self.finishes:
            inputs = finish.set(inputs, np.full(finish.field.shape, highest if high else lowest))
        return inputs

    def with_screen(self, inputs: Inputs, screen: Size) -> Inputs:
        """Return the inputs with a screen's size in each uniform that holds a size."""
        for uniform in self.sizes.values():
            inputs = uniform.input_field.set(inputs, uniform.make_values(screen))
        return inputs

    def _values_for(self, input_field: InputField, dice: Dice, number: int, position: int) -> Array | None:
        """Return values for one input, or None to leave it. `position` keeps two modes from moving in step."""
        field, element_shape = input_field.field, input_field.element_shape
        meaning = meaning_of(field.name)
        if field.kind == "texel":
            is_turn_of_cut_outs = number % 4 < 2  # two sets with them, then two without
            return _cut_out_texture(dice, field.shape) if input_field.is_float and is_turn_of_cut_outs else None
        if input_field.is_bool:
            return None
        if input_field.declared:
            return _choose_declared(input_field.declared, dice, number)
        if input_field in self._image_sizes:
            return self._image_sizes[input_field]
        if input_field in self._modes:
            return self._choose_mode(input_field, dice, number, position)
        is_matrix, is_vec3 = len(element_shape) == 2, element_shape == (3,)
        can_hold_screen_size = not (input_field.in_array or is_matrix or is_vec3)
        if input_field in self.sizes or (meaning is Meaning.SIZE and can_hold_screen_size):
            return SizeUniform(input_field, field.name.rpartition(".")[2]).make_values(self._own_size())
        if not input_field.is_float:
            return self._integers(input_field, meaning, dice)
        if is_matrix:
            return _transforms(dice, input_field)
        if element_shape == (4,) and (meaning is Meaning.ROTATION or words_of(field.name) == ["q"]):
            return _unit_vectors(dice, field.shape)  # a quaternion
        # A vector that is named `n` reads as a count, but is a normal.
        if is_vec3 and meaning in (Meaning.UNKNOWN, Meaning.COUNT) and self._is_direction(input_field):
            meaning = Meaning.DIRECTION
        return _floats(dice, input_field, meaning)

    def _choose_mode(self, input_field: InputField, dice: Dice, number: int, position: int) -> Array:
        """Return the mode whose turn it is in this set. Arrays get random ones, as do the sets after the last turn."""
        modes = np.array(self._modes[input_field])
        at_random = dice.below(len(modes), input_field.field.shape)
        all_had_a_turn = number >= len(modes)
        if input_field.in_array or all_had_a_turn:
            return np.asarray(modes[at_random])
        return np.asarray(modes[(number + position) % len(modes)])

    def _is_direction(self, vector: InputField) -> bool:
        """Tell whether the shader normalises a vector, or it has a name that lighting code gives to directions."""
        last_word = words_of(vector.field.name)[-1:]
        return vector in self._normalised or not _POINTING.isdisjoint(last_word)

    def _own_size(self) -> Size:
        """Return the width and height of the dispatch or draw."""
        width, height, _ = self._builder.grid
        if self._builder.flow.interface.entry.stage == "fragment":  # a low framebuffer is the top of a 16:9 screen
            height = max(height, width * 9 // 16)
        return width, height

    def _integers(self, input_field: InputField, meaning: Meaning, dice: Dice) -> Array:
        """Return small integers. Only an index or a lower limit may be 0, since the others may be divisors."""
        shape, builder = input_field.field.shape, self._builder
        if meaning is Meaning.INDEX:
            return dice.below(_INDEX_LIMIT, shape)
        if input_field.role in ("varying", "attribute"):
            return 1 + dice.below(3, shape)
        if input_field.in_array:
            return 1 + dice.below(15, shape)
        if meaning is Meaning.COUNT and builder.flow.interface.entry.has_workgroups and not shape:
            dispatch_width, _, _ = builder.grid
            idle_invocations = dice.pick((0, 3))
            return np.asarray(max(1, dispatch_width - idle_invocations))
        # A minimum is from 0 to 2, a maximum from 4 to 6, and anything else between them.
        least = {Meaning.LOW: 0, Meaning.HIGH: 4}.get(meaning, 2)
        return least + dice.below(3, shape)


def _choose_declared(declared: DeclaredRange, dice: Dice, number: int) -> Array:
    """Return a parameter's value in one set: its default and each end twice, and from then on any in its range."""
    first_values = 2 * (declared.default, declared.high, declared.low)
    if number < len(first_values):
        return np.asarray(first_values[number])
    return draw_declared(declared, dice, with_ends=True)


def _find_normalised(values: InputGenerator, flow: Flow) -> set[InputField]:
    """Return the inputs that the shader normalises, with no other free input mixed in."""
    normalised = (i.args[-1] for i in flow.code if flow.ctx.extended(i) == (GLSL, Glsl.Normalize))
    by_sources = {frozenset(flow.graph.source_set([vector])): vector for vector in normalised}
    inputs_of_each = (values.feeding(flow, [vector]) for vector in by_sources.values())
    return {input_fields[0] for input_fields in inputs_of_each if len(input_fields) == 1}


def _find_modes(values: InputGenerator, flow: Flow) -> dict[InputField, list[int]]:
    """Return the values to try for each integer input that is tested for constants."""
    integers = {each.source: each for each in reversed(values.free) if not each.is_float}
    modes: dict[InputField, set[int]] = defaultdict(set)
    for instruction in flow.code:
        if not (test := _test_for_constants(flow, instruction)):
            continue
        tested, constants = test
        source = _input_loaded(flow, tested)
        if source and source in integers:
            modes[integers[source]].update(value for value in constants if 0 <= value < _MAX_MODE)
    return {input_field: sorted(found) for input_field, found in modes.items() if found}


def _test_for_constants(flow: Flow, instruction: Instruction) -> tuple[int, list[int]] | None:
    """Return the value that a switch or an integer compare tests, and numbers that give each outcome."""
    if instruction.opcode == Op.Switch:
        selector, cases = instruction.args[0], list(switch_cases(instruction))
        if _has_default(flow, instruction):
            cases.append(max(cases, default=0) + 1)
        return selector, cases
    if instruction.opcode in COMPARES and not COMPARES[instruction.opcode].floating:
        left, right = instruction.args
        for tested, other in ((left, right), (right, left)):
            constant = flow.ctx.constants.get(other)
            if constant and constant.type.opcode == Op.TypeInt and not flow.ctx.constants.get(tested):
                return tested, [constant.bits, constant.bits + 1, 0]
    return None


def _has_default(flow: Flow, switch: Instruction) -> bool:
    """Tell whether a switch has a default with code in it. Some compilers add an empty one."""
    _selector, default_label, *_ = switch.args
    header, default = flow.ctx.block_of(switch), flow.ctx.block_of(flow.ctx.definition(default_label))
    if not (header and header.merge and default):
        return False
    merge_label = header.merge.args[0]
    return default_label != merge_label and any(i.opcode not in (Op.Branch, Op.Line, Op.NoLine) for i in default.body)


def _input_loaded(flow: Flow, value: int) -> Source | None:
    """Return the input that a value was loaded from, directly or through a variable that holds nothing else."""
    definition = flow.ctx.definition(value)
    if definition.opcode not in (Op.Load, Op.Bitcast):
        return None
    root, indices = flow.origin(definition.operand_ids()[0])
    if root.id in flow.places:
        return flow.places[root.id], flow.members(root, indices)
    return flow.graph.only_source(value)


def _cut_out_texture(dice: Dice, shape: tuple[int, ...]) -> Array:
    """Return noise, with patches whose alpha is wholly clear or wholly opaque."""
    texels = dice.unit(shape)
    if len(shape) > 2 and shape[-1] == 4:
        rows, across = (np.arange(side) // _ALPHA_PATCH for side in shape[-3:-1])
        # Each patch draws from 0 to 3. A 0 or a 1 becomes its alpha, and the others leave the noise.
        patches = dice.below(4, shape[:-1])[..., rows[:, None], across]
        texels[..., 3] = np.where(patches < 2, patches, texels[..., 3])
    return texels


def _unit_vectors(dice: Dice, shape: tuple[int, ...]) -> Array:
    values = dice.unit(shape) * 2 - 1
    return np.asarray(values / np.sqrt((values * values).sum(axis=-1, keepdims=True)))


def _floats(dice: Dice, input_field: InputField, meaning: Meaning) -> Array:
    """Return scalars or vectors in the range that suits their meaning."""
    shape, element_shape = input_field.field.shape, input_field.element_shape
    if meaning is Meaning.INDEX:
        return dice.below(_INDEX_LIMIT, shape)
    low, high = _RANGES.get(meaning, _USUAL_RANGE)
    values = np.asarray(low + dice.unit(shape) * (high - low))
    if meaning is Meaning.DIRECTION and element_shape:
        values[..., :3] = _unit_vectors(dice, values[..., :3].shape)
    if meaning in (Meaning.DIRECTION, Meaning.POSITION) and element_shape == (4,):
        has_w = meaning is Meaning.POSITION or "tangent" in words_of(input_field.field.name)
        values[..., 3] = 1 if has_w else 0
    return values


def _transforms(dice: Dice, input_field: InputField) -> Array:
    """Return a rotation with a translation, a perspective, or a view through a perspective, as the name suggests."""
    *outer, column_count, row_count = input_field.field.shape
    name = "".join(words_of(input_field.field.name))
    matrices = _rigid_motions(dice, tuple(outer))
    projects = _PROJECTING.search(name) and "inv" not in name and column_count == row_count == 4
    if projects or "view" in name:
        matrices[..., 3, 2] -= _CAMERA_DISTANCE  # the z of the translation
    if not projects:
        return matrices[..., :column_count, :row_count]
    if name.startswith(("proj", "persp")) and "view" not in name:
        matrices[...] = np.eye(4)
    # Multiply, row by row, by a right-handed perspective that maps depth from _NEAR and _FAR to 0 and 1.
    x, y, z, w = np.moveaxis(matrices, -1, 0)
    return np.stack([_FOCAL * x, _FOCAL * y, (z + _NEAR * w) * _FAR / (_NEAR - _FAR), -z], axis=-1)


def _rigid_motions(dice: Dice, shape: tuple[int, ...]) -> Array:
    """Return 4x4 matrices, by column and then row, that rotate by a random quaternion and translate a little."""
    w, x, y, z = np.moveaxis(_unit_vectors(dice, (*shape, 4)), -1, 0)
    matrices = np.zeros((*shape, 4, 4))
    matrices[..., 0, :3] = np.stack([1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)], axis=-1)
    matrices[..., 1, :3] = np.stack([2 * (x * y - z * w), 1 - 2 * (x * x + z * z), 2 * (y * z + x * w)], axis=-1)
    matrices[..., 2, :3] = np.stack([2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)], axis=-1)
    matrices[..., 3, :3] = dice.unit((*shape, 3)) - 0.5
    matrices[..., 3, 3] = 1
    return matrices
