"""Writes the terms that ask about constructs which compute values. Each function is for one Subject."""

from itertools import product

import numpy as np

from gpuval.probe.constructs.shader import SAMPLES, AskedTerm, ConstructShader, Operand, Values
from gpuval.probe.truth import Liberty
from gpuval.spirv.enums import Decoration, Glsl, Op

_FAMILIES = {"f": "FN", "i": "S", "u": "U"}  # the first letters of min, max and clamp in GLSL.std.450


def min_max_clamp(shader: ConstructShader) -> None:
    """Ask for min, max and clamp of vectors."""
    for dtype, count in product(shader.dtypes, shader.sizes):
        x = shader.load(shader.draw_numbers(dtype, count))
        ends = np.sort([shader.draw_numbers(dtype, count) for _ in range(2)], axis=0)
        low, high = map(shader.load, ends)
        zero, one = (shader.make_constant(each, x.values) for each in (0, 1))
        forms = [("Min", (x, low), np.minimum), ("Max", (x, high), np.maximum), ("Clamp", (x, low, high), np.clip)]
        if count == 3:  # compilers have their own ways with these constants
            forms += [("Max", (x, zero), np.maximum), ("Clamp", (x, zero, one), np.clip)]
        for family, (name, operands, on_host) in product(_FAMILIES[dtype.kind], forms):
            expected = on_host(*(each.values for each in operands))
            shader.ask(family + name, getattr(Glsl, family + name), operands, expected)


def bitwise(shader: ConstructShader) -> None:
    """Ask for and, or and xor of vectors."""
    for dtype, count in product(shader.dtypes, shader.sizes):
        x, y = (shader.load(shader.draw_numbers(dtype, count)) for _ in range(2))
        others = [y, shader.make_constant(0x5B, x.values)] if count == 3 else [y]
        for other, name in product(others, ("And", "Or", "Xor")):
            expected = getattr(np, f"bitwise_{name.lower()}")(x.values, other.values)
            shader.ask(f"OpBitwise{name}", getattr(Op, f"Bitwise{name}"), (x, other), expected)


def packing(shader: ConstructShader) -> None:
    """Ask to pack and unpack every byte in every component. No value is near a tie, which may go either way."""
    dice = shader.dice
    for name, dtype, most in (("Unorm4x8", np.uint8, 255), ("Snorm4x8", np.int8, 127)):
        every = np.stack([dice.permutation(256) for _ in range(4)], axis=1).astype(np.uint8).view(dtype)
        least = 0 if dtype is np.uint8 else -1
        floats = np.maximum(every / most, least).astype(np.float32)
        word = shader.load(every.view("<u4"))
        shader.ask(f"Unpack{name}", getattr(Glsl, f"Unpack{name}"), [word], floats, error=1e-6)
        between = floats + dice.uniform(-0.3, 0.3, floats.shape) / most
        beyond = np.where(dice.random(floats.shape) < 0.5, floats, dice.choice([-1e9, -3, -1.1, 1.1, 3, 1e9], (256, 4)))
        for values in (between, beyond):
            packed = np.rint(np.clip(values, least, 1) * most).astype(dtype).view("<u4")
            shader.ask(f"Pack{name}", getattr(Glsl, f"Pack{name}"), [shader.load(values.astype(np.float32))], packed)


def matrix_times_vector(shader: ConstructShader) -> None:
    """Ask for products of small multiples of a power of two, so that every order of summing gives the same."""
    (dtype,), dice = shader.dtypes, shader.dice

    def numbers(count: int) -> Values:
        return np.asarray(dice.integers(-12, 13, (SAMPLES, count)) * scale, dtype)

    scale = 2.0 ** dice.integers(-4, 4, (SAMPLES, 1))
    for height in shader.sizes:
        columns = [shader.load(numbers(height)) for _ in range(4)]
        for width in (2, 3, 4):
            matrix_type = shader.emit.type(Op.TypeMatrix, shader.declare_type(dtype, height), width)
            values = np.stack([each.values for each in columns[:width]], axis=2)
            matrix = shader.emit.construct(matrix_type, [each.value for each in columns[:width]])
            vector = shader.load(numbers(width))
            expected = np.einsum("srk,sk->sr", values.astype(float), vector.values.astype(float)).astype(dtype)
            operands = Operand(matrix, values.reshape(SAMPLES, -1, order="F")), vector
            shader.ask("OpMatrixTimesVector", Op.MatrixTimesVector, operands, expected)


def select(shader: ConstructShader) -> None:
    """Ask for OpSelect between numbers, constants and bools."""
    for dtype, count in product(shader.dtypes, (1, *shader.sizes)):
        flags, x, y = (
            shader.load_random_bools(count),
            *(shader.load(shader.draw_numbers(dtype, count)) for _ in range(2)),
        )
        pairs = [(x, y), (shader.make_constant(1, x.values), shader.make_constant(0, x.values))]
        bools = shader.load_random_bools(count), shader.load_random_bools(count)
        if dtype == "u4" and count < 3:
            pairs.append(bools)
        for yes, no in pairs:
            shader.ask("OpSelect", Op.Select, (flags, yes, no), np.where(flags.values, yes.values, no.values))


def float_sign(shader: ConstructShader) -> None:
    """Ask for negation and abs, also of zeros, denormals and infinities."""
    (dtype,), dice = shader.dtypes, shader.dice
    odd = np.array(
        [0.0, -0.0, np.inf, -np.inf, *(each * np.finfo(dtype).smallest_subnormal for each in (1, -9))], dtype
    )
    for count in (1, *shader.sizes):
        shape = SAMPLES, count
        x = shader.load(np.where(dice.random(shape) < 0.2, dice.choice(odd, shape), shader.draw_numbers(dtype, count)))
        negated = shader.ask("OpFNegate", Op.FNegate, [x], -x.values, special=True)
        magnitude = shader.ask("FAbs", Glsl.FAbs, [x], abs(x.values), special=True)
        if count in (1, 3):  # hardware folds these into the instruction that uses them
            shader.ask("FAbs after OpFNegate", Glsl.FAbs, [negated], abs(x.values), special=True)
            shader.ask("OpFNegate after FAbs", Op.FNegate, [magnitude], -abs(x.values), special=True)
            y, z = (shader.load(dice.integers(-40, 41, shape).astype(dtype)) for _ in range(2))
            term = AskedTerm("-x * abs(y)", -y.values * abs(z.values), (y.values, z.values))
            shader.expect(-y.value * abs(z.value), term)


def unsigned_equals_zero(shader: ConstructShader) -> None:
    """Ask whether unsigned numbers equal zero, with the zero on either side."""
    dtype = shader.dtypes[1]
    for count in (1, *shader.sizes):
        x, y = (shader.load(shader.draw_numbers(dtype, count)) for _ in range(2))
        zero = shader.make_constant(0, x.values)
        forms = [(x, zero), (zero, x)] if count < 3 else [(x, zero)]
        if count == 1:
            forms.append((Operand(x.value - y.value, x.values - y.values), zero))
            forms.append((Operand(x.value % 3, x.values % 3), zero))
        for left, right in forms:
            shader.ask("OpIEqual", Op.IEqual, (left, right), left.values == right.values)
            shader.ask("OpINotEqual", Op.INotEqual, (left, right), left.values != right.values)


def relaxed(shader: ConstructShader) -> None:
    """Ask for mediump arithmetic on operands that 16 bits hold, so that even the coarsest is nearly exact."""
    for dtype, count in product(shader.dtypes, (1, 4)):
        if dtype.kind == "f":
            _relaxed_floats(shader, dtype, count)
        else:
            _relaxed_integers(shader, dtype, count)


def _relax(shader: ConstructShader, operand: Operand) -> Operand:
    shader.emit.ctx.decorate(operand.value.id, Decoration.RelaxedPrecision)
    return operand


def _through_variable(shader: ConstructShader, operand: Operand) -> Operand:
    """Store an operand in a RelaxedPrecision variable, and ask for it back."""
    variable = shader.emit.local(operand.value.type, operand.value)
    shader.emit.ctx.decorate(variable.id, Decoration.RelaxedPrecision)
    return _relax(shader, shader.ask("OpLoad", Op.Load, [operand._replace(value=variable)], operand.values))


def _relaxed_floats(shader: ConstructShader, dtype: np.dtype[np.generic], count: int) -> None:
    dice, shape = shader.dice, (SAMPLES, count)
    drawn = (dice.integers(1024, 2048, shape) * 2.0 ** dice.integers(-15, -4, shape) for _ in range(3))
    x, y, z = (shader.load(each.astype(dtype)) for each in drawn)
    signed = _through_variable(shader, shader.load(x.values * dice.choice([-1, 1], shape).astype(dtype)))
    a, b, c, s = (each.values.astype(float) for each in (x, y, z, signed))
    # Each with the size that its error goes by, and how many roundings of 10 bits Vulkan allows it.
    forms = [
        ("OpFAdd", Op.FAdd, (signed, y), s + b, s + b, 1),
        ("OpFSub", Op.FSub, (signed, y), s - b, s - b, 1),
        ("OpFMul", Op.FMul, (signed, y), s * b, s * b, 1),
        ("OpFDiv", Op.FDiv, (signed, y), s / b, s / b, 4),
        ("Fma", Glsl.Fma, (x, y, z), a * b + c, a * b + c, 2),
        ("Sqrt", Glsl.Sqrt, (x,), np.sqrt(a), np.sqrt(a), 8),
        ("Floor", Glsl.Floor, (signed,), np.floor(s), s, 0),
        ("FMix", Glsl.FMix, (x, y, shader.make_constant(0.25, x.values)), 0.75 * a + 0.25 * b, a + b, 4),
    ]
    if count > 1:
        dot = (a * b).sum(axis=1, keepdims=True)
        forms.append(("OpDot", Op.Dot, (x, y), dot, dot, 8))
    for name, opcode, operands, exact, size, steps in forms:
        fine, coarse = (abs(size) * 2 * steps * 2.0**-bits for bits in (22, 10))
        loose = Liberty.RELAXED_COARSE, coarse + 2.0**-14 if steps else coarse
        _relax(shader, shader.ask(name, opcode, operands, exact.astype(dtype), error=fine, loose=loose))


def _relaxed_integers(shader: ConstructShader, dtype: np.dtype[np.generic], count: int) -> None:
    least = -1 if dtype.kind == "i" else 0
    x, y, z = (
        shader.load(shader.dice.integers(least * most, most, (SAMPLES, count)).astype(dtype))
        for most in (16_000, 180, 180)
    )
    x = _through_variable(shader, x)
    total = _relax(shader, shader.ask("OpIAdd", Op.IAdd, (x, y), x.values + y.values))
    _relax(shader, shader.ask("OpISub", Op.ISub, (total, z if least else y), total.values - (z if least else y).values))
    _relax(shader, shader.ask("OpIMul", Op.IMul, (y, z), y.values * z.values))
