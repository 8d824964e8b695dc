"""The first departure names the instruction that a faulty driver or rewrite gets wrong."""

import numpy as np
import pytest

from gpuval.compare.arrays import mismatches
from gpuval.harness.options import PLAIN, Variation
from gpuval.instrument.departure.search import first_departure
from gpuval.instrument.departure.sides import ComparedSide, OutputElement
from gpuval.instrument.launch import CONTROL
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.passes.sites.align import Alignment
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import binary, compute, fragment, sides
from tests.instrument.shaders import Example, flow_in
from tests.probe.faulty import Miscompiling


def floor_is_ceil(ctx, inst):
    if inst.opcode == Op.ExtInst and inst.args[1] == Glsl.Floor:
        inst.args[1] = Glsl.Ceil


def line_of(source, text):
    return f"shader.{source.stage}:{source.text[: source.text.index(text)].count(chr(10)) + 1}"


def last_of(example, mask):
    return OutputElement(*example.output, tuple(np.argwhere(mask)[-1].tolist()))


def between_drivers(example, first, second):
    a, b = example.on(first), example.on(second)
    element = last_of(example, np.abs(a - b) > 0.1)
    compared = (ComparedSide(example.flow, example.builder, each.run_all) for each in (first, second))
    return first_departure(*compared, example.inputs, element), element


def between_modules(source, worker, output="dst", **more):
    old, new = map(binary, sides(source))
    example, rewrite = Example(old, output, **more), flow_in(new)
    element = last_of(example, mismatches(example.on(worker), example.on(worker, new)))
    matches = {a.origin: b.origin for a, b in Alignment(example.flow.ctx, rewrite.ctx).pairs.items()}
    compared = (ComparedSide(flow, example.builder, worker.run_all) for flow in (example.flow, rewrite))
    return first_departure(*compared, example.inputs, element, matches)


@pytest.mark.parametrize("kind", ["Half2x16", pytest.param("Unorm2x16", marks=pytest.mark.slow)])
def test_a_wrong_field_of_a_packed_word_is_blamed_on_the_pack(kind, honest, swiftshader_worker):
    def scales_first_field(ctx, inst):
        if inst.opcode == Op.ExtInst and ctx.mnemonic(inst) == f"Pack{kind}":
            vector = ctx.type_of(inst.args[2]).id
            scaled = ctx.make(Op.FMul, vector, inst.args[2], ctx.constants.id_of(vector, (0.5, 1.0)))
            ctx.insert(scaled, ctx.block_of(inst), inst)
            inst.args[2] = scaled.id

    source = compute(f"uint word = pack{kind}(vec2(x));\ndst[i] = unpack{kind}(word).x;")
    example = Example(source, "dst", {"src": np.linspace(0.41, 0.49, 64)}, groups=(1, 1, 1))
    report, _ = between_drivers(example, honest, Miscompiling(swiftshader_worker, scales_first_field, only="shader"))
    found = report.departure
    assert (found.first.name, found.leeway, found.operands_equal) == (f"Pack{kind}", Leeway.BEYOND, True)


def test_it_passes_over_rounding_to_the_wrong_instruction(honest, swiftshader_worker):
    source = compute("float wave = sin(x) * 10.0;\nfloat whole = floor(wave);\ndst[63 - i] = whole * 3.0;")
    example = Example(source, "dst", {"src": np.linspace(0.45, 0.5, 64)}, groups=(1, 1, 1))
    report, element = between_drivers(example, honest, Miscompiling(swiftshader_worker, floor_is_ceil, only="shader"))
    found = report.departure
    assert (report.lane, report.vanished) == (63 - element.at[0], False)
    assert (found.first.name, found.first.location, found.leeway) == ("Floor", line_of(source, "floor"), Leeway.BEYOND)
    assert (found.first.result, found.second.result) == (4, 5)
    assert found.first.operands[0] == pytest.approx(10 * np.sin(0.45), abs=0.01)
    assert not found.operands_equal  # the sines differ, as they may


@pytest.mark.parametrize(
    ("source", "output", "variation"),
    [
        (fragment("color = vec4(floor(uv * 9.0), 0.0, 1.0);"), "color", PLAIN),
        (fragment("color = vec4(floor(uv * 9.0), gl_SamplePosition);"), "color", Variation(1, multisampled=True)),
        (
            GlslSource("#version 460\nlayout(location = 0) in vec4 p; void main() { gl_Position = floor(p); }", "vert"),
            "gl_Position",
            PLAIN,
        ),
    ],
    ids=["pixel", "sample", "vertex"],
)
def test_it_logs_the_invocation_that_made_the_element(honest, source, output, variation):
    example = Example(source, output, variation=variation)
    report, element = between_drivers(example, honest, Miscompiling(honest, floor_is_ceil, only="shader"))
    found = report.departure
    assert (found.first.name, found.operands_equal) == ("Floor", True)
    assert found.first.result[element.at[-1]] == example.on(honest)[element.at]
    assert (found.second.result == np.ceil(found.first.operands[0])).all()


def test_it_counts_the_turns_of_a_loop_beyond_the_first_log(honest):
    body = "float sum = 0.0; for (int n = 0; n < 300; n++) sum += floor(n < 280 ? 1.0 : x); dst[i] = sum;"
    example = Example(compute(body), "dst", {"src": 0.5}, groups=(1, 1, 1))
    report, _ = between_drivers(example, honest, Miscompiling(honest, floor_is_ceil, only="shader"))
    assert (report.departure.first.name, report.departure.first.visit, report.cut_short) == ("Floor", 280, False)


def test_a_fault_that_logging_hides_is_narrowed_with_fewer_probes(honest):
    def folds_wrongly(ctx, inst):
        """Only where the fold leaves nothing else to use the negation."""
        if inst.opcode == Op.ExtInst and inst.args[1] == Glsl.Floor:
            operand = ctx.definition(inst.args[2])
            if operand.opcode == Op.FNegate and len(list(ctx.users(operand.id))) == 1:
                floor_is_ceil(ctx, inst)

    example = Example(compute("dst[i] = floor(-x);"), "dst", groups=(1, 1, 1))
    report, _ = between_drivers(example, honest, Miscompiling(honest, folds_wrongly, only="shader"))
    assert report.vanished
    assert [example.flow.live_code[origin].opcode for origin in report.hiding] == [Op.FNegate]
    assert (report.departure.first.name, report.departure.first.operands) == ("Floor", (None,))


def test_it_says_when_the_value_came_from_another_invocation(honest):
    body = "if (i == 5) box = floor(x); barrier(); if (i == 9) dst[i] = box;"
    example = Example(compute(body, "shared float box;"), "dst", groups=(1, 1, 1))
    report, _ = between_drivers(example, honest, Miscompiling(honest, floor_is_ceil, only="shader"))
    assert (report.lane, report.departure.first.name, report.departure.from_others) == (9, "OpLoad", True)


def test_an_element_that_nothing_writes_has_no_departure(honest):
    example = Example(compute("dst[i] = x;"), "dst", groups=(1, 1, 1))
    side = ComparedSide(example.flow, example.builder, honest.run_all)
    report = first_departure(side, side, example.inputs, OutputElement(*example.output, (100,)))
    assert (report.lane, report.departure) == (None, None)


def test_a_driver_that_overwrites_the_logs_layout_still_has_its_log_read(honest):
    def overwriting(jobs):
        for outputs in honest.run_all(jobs):
            outputs.data[CONTROL] = b"\xff" * 48 + bytes(outputs.data[CONTROL])[48:]  # the header, and the log's room
            yield outputs

    example = Example(compute("dst[i] = floor(x);"), "dst", groups=(1, 1, 1))
    sound, faulty = (
        ComparedSide(example.flow, example.builder, run).log_values(example.inputs, 3, 64, None)[0]
        for run in (honest.run_all, lambda jobs: list(overwriting(jobs)))
    )
    assert len(sound.rows) > 0
    assert (faulty.entries == sound.entries).all()


def test_it_names_a_replaced_instruction_in_both_modules(honest):
    source = compute("float y = x * 3.0;\nfloat z = y <<+|->> 2.0;\ndst[i] = z * z;")
    found = between_modules(source, honest, values={"src": 0.5}).departure
    assert (found.first.name, found.second.name, found.operands_equal) == ("OpFAdd", "OpFSub", True)
    assert (found.first.location, found.first.result, found.second.result) == (line_of(source, "float z"), 3.5, -0.5)


def test_a_change_beyond_the_first_log_is_found_without_probing_everything(honest, monkeypatch):
    probed, log_values = [], ComparedSide.log_values

    def note_probes(side, inputs, lane, depth, probes):
        probed.append(probes)
        return log_values(side, inputs, lane, depth, probes)

    monkeypatch.setattr(ComparedSide, "log_values", note_probes)
    source = compute("x = 1.0;\nfor (int k = 0; k < 400; k++) x += 0.5;\ndst[i] = x * <<2.0|3.0>>;")
    found = between_modules(source, honest).departure
    assert (found.first.name, found.first.location) == ("OpFMul", line_of(source, "dst[i] = x"))
    assert len(probed) == 2 and None not in probed


def test_it_passes_over_a_change_that_only_rounds(honest):
    source = compute("float y = x <</ 3.0|* 0.33333337>>;\ndst[i] = y * <<5.0|5.001>>;")
    found = between_modules(source, honest, values={"src": 0.7}).departure
    assert (found.first.location, found.leeway) == (line_of(source, "dst[i] ="), Leeway.BEYOND)
    assert (found.first.operands[1], found.second.operands[1]) == (5, np.float32(5.001))
