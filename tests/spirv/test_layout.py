import random

import numpy as np
import pytest

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.values import BASIC_STYLES, InputGenerator
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.blocks import view
from gpuval.runtime.worker import Worker
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import entry_points, reflect
from gpuval.spirv.tools.glsl import prebuild
from tests.check.pairs import binary, compute, fragment


def builder_of(source):
    ctx = Context(read_module(binary(source)))
    return JobBuilder(flow_of(ctx, runnable_entries(ctx)[0]))


def random_block(dice):
    def member(name, types):
        return f"{dice.choice(types)} {name}{dice.choice(['', '', '[2]', '[3][2]'])};"

    plain = ["float", "vec2", "vec3", "vec4", "mat2", "mat3x2", "mat2x3", "mat4"]
    inner = " ".join(member(f"s{n}", plain) for n in range(dice.randint(1, 3)))
    outer = " ".join(member(f"m{n}", [*plain, "S"]) for n in range(dice.randint(2, 4)))
    packing = dice.choice(["std140", "std430", "scalar"]), dice.choice(["row_major", "column_major"])
    return f"struct S {{ {inner} }}; layout({', '.join(packing)}, binding = 3) buffer B {{ {outer} }} b;"


def test_names_and_places_agree_with_the_compiler_on_random_blocks(lavapipe):
    """The shader reads each element by the name that gpuval gives it."""
    dice = random.Random(1)
    blocks = [random_block(dice) for _ in range(12)]
    probes = [compute("b.m0 = b.m0;", block, "EXT_scalar_block_layout") for block in blocks]
    prebuild(probes)
    picks = []
    for probe in probes:
        fields = next(memory for memory in builder_of(probe).blocks if memory.name == "b").fields
        picks.append([(field, [dice.randrange(n) for n in field.shape]) for field in fields])
    bodies = [" ".join(f"dst[{n}] = {f.element(at)};" for n, (f, at) in enumerate(each)) for each in picks]
    readers = [
        compute(f"if (i == 0u) {{ {body} }}", block, "EXT_scalar_block_layout")
        for body, block in zip(bodies, blocks, strict=True)
    ]
    prebuild(readers)
    with Worker(lavapipe, timeout=60) as worker:
        for reader, each in zip(readers, picks, strict=True):
            builder = builder_of(reader)
            inputs = InputGenerator(builder, 0, True, 0).make(BASIC_STYLES[0])
            read = np.frombuffer(worker.run(builder.job(binary(reader), inputs)).data["Output"], "<f4")
            assert read[: len(each)].tolist() == [view(field, inputs["b"])[tuple(at)] for field, at in each]


def test_the_interface_lists_only_what_is_used():
    source = fragment(
        "color = texture(t[1], uv) * K;",
        "layout(set = 1, binding = 2) uniform sampler2D t[2], idle;layout(constant_id = 5) const float K = 1.0;",
    )
    ctx = Context(read_module(binary(source)))
    assert list(reflect(ctx, entry_points(ctx)[0]).lines()) == [
        "fragment entry point main",
        "  set 1 binding 2: combined image sampler t[2]",
        "  location 0: input uv",
        "  location 0: output color",
        "  constant 5: K",
    ]


def test_an_array_is_sized_by_a_specialisation_expression():
    block = "layout(constant_id = 0) const int N = 3; layout(std430, binding = 3) buffer B { float v[N * 2 + 1]; } b;"
    builder = builder_of(compute("b.v[0] = x;", block))
    assert next(memory for memory in builder.blocks if memory.name == "b").fields[0].shape == (7,)
    assert not any(memory.role == "spec" for memory in builder.blocks)


@pytest.mark.parametrize(
    ("declaration", "use", "limit"),
    [
        ("layout(std430, binding = 3) buffer B { vec4 v[100000000]; } b;", "b.v[0].x = x;", "256 MiB"),
        ("layout(binding = 3) uniform sampler2D t[100000];", "dst[i] = textureLod(t[0], vec2(x), 0.0).x;", "4,096"),
    ],
)
def test_claimed_sizes_are_held_to_limits(declaration, use, limit):
    with pytest.raises(UnsupportedError, match=limit):
        builder_of(compute(use, declaration))
