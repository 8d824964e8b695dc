"""Each shader in data/audit marks its hazards with their kind, and has none once MENDED is defined."""

import re

import pytest

from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.bindings import MAX_POINTEES
from gpuval.harness.resources.pins import NO_PINS
from gpuval.results.hazards import HazardKind
from gpuval.results.result import DoubtKind, Verdict, exit_code
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.sources import load_shader
from tests.support import DATA

SHADERS = DATA / "audit"
QUICK = (
    *(
        "pow-negative.frag",
        "two-nans.frag",
        "unset-output.vert",
        "one-past-the-end.frag",
        "sample-after-clip.frag.hlsl",
    ),
    *("histogram.comp.hlsl", "mediump-sum.comp", "wide-subgroup.comp", "ballot-word.comp"),
    *("sum-for-each-subgroup.comp", "unrelated-edges.frag", "unused-nan.frag", "corners.vert", "scatter.comp"),
    "all-store-one-value.comp",
)


def table(folder):
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return [pytest.param(path, id=path.name, marks=[] if path.name in QUICK else pytest.mark.slow) for path in files]


def likely(result):
    return [hazard for hazard in result.hazards if not hazard.extreme]


def places_of(hazard):
    return [hazard.location, *(each.partition(": ")[0] for each in hazard.also)]


def marked(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    return {(f"{path.name}:{at}", kind[1]) for at, line in lines if (kind := re.search(r"// (\w+)$", line))}


@pytest.mark.parametrize("path", table(SHADERS))
def test_the_hazard_is_found_and_is_gone_once_mended(audit, path):
    result = audit(path)
    assert result.verdict is Verdict.FRAGILE
    assert {(place, hazard.kind) for hazard in likely(result) for place in places_of(hazard)} == marked(path)
    assert all(hazard.outputs and hazard.fix for hazard in likely(result))
    mended = audit(path, mended=True)
    assert (mended.verdict, likely(mended), mended.doubts) == (Verdict.PORTABLE, [], ())


@pytest.mark.parametrize("path", table(SHADERS / "sound"))
def test_a_sound_shader_is_portable(audit, path):
    result = audit(path)
    assert (result.verdict, likely(result), result.doubts) == (Verdict.PORTABLE, [], ())


@pytest.mark.parametrize(
    "name, kind", [("barrier-before-read.comp", HazardKind.RACE), ("demote-to-discard.frag", HazardKind.DERIVATIVE)]
)
def test_a_rewrite_that_brings_a_hazard(audit, name, kind):
    pairs = DATA / "hard-pairs" / "verdicts"
    assert [hazard.kind for hazard in audit(pairs / "rewrite" / name).hazards] == [kind]
    assert audit(pairs / "original" / name).verdict is Verdict.PORTABLE


def test_a_range_decides_whether_mediump_overflows(audit):
    fog = SHADERS / "sound" / "fog.frag"
    (hazard,) = audit(fog, eyePos=(-1000, 1000)).hazards
    assert (hazard.kind, hazard.location, hazard.extreme) == (HazardKind.PRECISION, "fog.frag:6", False)
    assert hazard.fix.startswith("make eyePos highp;")
    assert sum(float(part) ** 2 for part in hazard.inputs["eyePos"].strip("()").split(",")) > 65504
    near = audit(fog, eyePos=(-70, 70))
    assert (near.verdict, near.hazards) == (Verdict.PORTABLE, ())


def test_what_needs_extreme_values_fails_nothing_until_a_range_states_them(audit):
    edges = SHADERS / "sound" / "unrelated-edges.frag"
    result = audit(edges)
    assert result.hazards and exit_code([result], strict=True) == 0
    stated = audit(edges, **{"u.a": (0.5, 1), "u.b": (0, 0.25)})
    assert [hazard.text for hazard in likely(stated)] == ["smoothstep with reversed or equal edges"]


def test_the_inputs_that_are_shown_do_show_it(audit):
    (hazard,) = audit(SHADERS / "pow-negative.frag").hazards
    assert min(map(float, hazard.inputs["uv"].strip("()").split(","))) < 0.5
    assert hazard.outputs == ("colour.rgb",)


def shader(tmp_path, body):
    head = "#version 450\nlayout(local_size_x = 1) in;\nlayout(binding = 0) buffer B { uint a[]; };\n"
    (tmp_path / "a.comp").write_text(f"{head}void main() {{\n{body}\n}}\n")
    return tmp_path / "a.comp"


def test_code_that_never_ran_is_not_portable(audit, tmp_path):
    result = audit(shader(tmp_path, "if (a[0] * a[0] % 4u == 2u)\n a[1] = 1u;"))
    assert result.verdict is Verdict.UNEXERCISED
    assert [(each.kind, each.text[-8:]) for each in result.doubts] == [(DoubtKind.UNREACHED, "a.comp:6")]


def test_a_shader_that_never_ends_is_not_portable(audit, tmp_path):
    result = audit(shader(tmp_path, "for (uint k = 0u; k < 1u; k *= 2u) a[0] += 1u;"))
    assert result.verdict is Verdict.UNSUPPORTED


def test_the_command(cli, tmp_path):
    (tmp_path / "fog.toml").write_text(
        f'shader = "{SHADERS}/sound/fog.frag"\n[inputs]\neyePos = [200.0, 200.0, 0.0]\n', encoding="utf-8"
    )
    done = cli("audit", SHADERS / "pow-negative.frag", "fog.toml", SHADERS / "sound" / "corners.vert", report=True)
    kinds = [[hazard["kind"] for hazard in result["hazards"]] for result in done.results.values()]
    assert (done.returncode, kinds) == (1, [["undefined"], ["precision"], []])
    assert "pow-negative.frag:9" in done.stdout
    assert cli("audit", SHADERS / "pow-negative.frag", "-D", "MENDED", "--strict").returncode == 0


def test_a_long_array_of_addresses_shares_its_buffers(audit, tmp_path):
    (path := tmp_path / "a.comp").write_text(
        "#version 450\n#extension GL_EXT_buffer_reference : require\n"
        "layout(buffer_reference) buffer One { float value; };\n"
        "layout(binding = 0) buffer Table { One each[]; };\n"
        "void main() { float unset; each[gl_GlobalInvocationID.x].value = unset; }\n"
    )
    ctx = Context(read_module(load_shader(path)))
    builder = JobBuilder(flow_of(ctx, *runnable_entries(ctx)), NO_PINS, DispatchOptions())
    targets = [name for _, name in builder.resources.templates["Table"].addresses]
    assert len(targets) > len(set(targets[:MAX_POINTEES])) == len(set(targets)) == MAX_POINTEES
    assert [len(hazard.outputs) for hazard in likely(audit(path))] == [1]


def test_an_unset_value_that_is_only_compared(audit, tmp_path):
    (path := tmp_path / "a.comp").write_text(
        "#version 450\nlayout(binding = 0) buffer B { float v[]; };\n"
        "void main() { int w; if (v[0] > 0.5) w = 1; v[gl_GlobalInvocationID.x + 1u] = w == 12 ? 1.0 : 2.0; }\n"
    )
    assert [(hazard.kind, "w is read" in hazard.text) for hazard in likely(audit(path))] == [("undefined", True)]
