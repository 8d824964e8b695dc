"""`cure` on drivers that miscompile one construct, or several."""

import gc
import shlex
import weakref

import pytest

from gpuval.commands.cure.plan import CureTask
from gpuval.compare.arrays import Tolerance
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.spread import Spread
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.results.result import exit_code
from gpuval.runtime.errors import CompileError, CrashError, DeviceLostError, DeviceTimeoutError
from gpuval.spirv.enums import Op
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.sources import Input, load_shader
from tests.check.pairs import compute, fragment, pool_for, vertex
from tests.cure import miscompiles as faults
from tests.cure.miscompiles import CURED_BY, miscompiling_pool
from tests.probe.faulty import relaxes_to_halves
from tests.support import ROOT

slow = pytest.mark.slow
MAX = "dst[i] = max(vec2(x), vec2(p.gain, p.bias)).y;"
AND = "dst[i] = float((uvec2(i) & uvec2(p.mode, 5)).y);"
SPEC = compute("dst[i] = float(i * N);", "layout(constant_id = 4) const uint N = 3;")
SHADERS = {
    faults.vector_max: compute(MAX),
    faults.vector_and: compute(AND),
    faults.unpack_snorm: compute("dst[i] = unpackSnorm4x8(p.mode + i).x;"),
    faults.matrix_transposed: vertex(""),
    faults.last_case_lost: compute("switch (p.level) { case 1: x = 1; case 2: break; case 77: x = 3; } dst[i] = x;"),
    faults.select_swapped: fragment("color = mix(vec4(0.25), vec4(1), bvec4(uv.x > 0.5));"),
    faults.negate_ignored: compute("dst[i] = -x;"),
    faults.unsigned_zero_signed: compute("if (p.mode == 0u) dst[i] = 1; else dst[i] = 2;"),
    faults.atomic_store_of_zero: compute(
        "uint at = i % 64; atomicStore(s[at], i, gl_ScopeWorkgroup, 0, 0); barrier(); dst[i] = float(s[63 - at]);",
        "shared uint s[64];",
        "KHR_memory_scope_semantics",
    ),
    faults.uniform_component_zero: compute("dst[i] = p.dir.z;"),
    faults.kill_only_returns: fragment("color = vec4(uv, 0, 1); if (uv.x > 0.5) discard;"),
    faults.relaxed_product_is_sum: compute("mediump float y = fract(x); mediump float z = y * y; dst[i] = z;"),
    faults.spec_default_zero: SPEC,
    faults.specialisation_ignored: SPEC,
}


@pytest.fixture
def cure(swiftshader, tmp_path, monkeypatch):
    """SwiftShader compiles quickest."""
    monkeypatch.chdir(tmp_path)

    def run(source, *planted, case="", device=swiftshader, **options):
        (path := tmp_path / f"s.{source.stage}").write_text(source.text)
        if case:
            (path := tmp_path / "case.toml").write_text(f'shader = "s.{source.stage}"\n{case}')
        options = {"build": BuildOptions(source.env), "budget": 200, "reference": not case, **options}
        with miscompiling_pool(device, *planted, **options) as pool:
            return CureTask(Input(path, path.name, False)).prepare(pool.settings).carry_out(pool)[0]

    return run


QUICK = (faults.select_swapped,)


@pytest.mark.parametrize("fault", [each if each in QUICK else pytest.param(each, marks=slow) for each in SHADERS])
def test_each_construct_gets_its_pass(fault, cure, swiftshader, lavapipe):
    result = cure(SHADERS[fault], fault, device=swiftshader if fault in QUICK else lavapipe)
    assert (result.verdict, result.cures, exit_code([result])) == ("fixed", (CURED_BY[fault],), 0)


@slow
def test_every_pass_that_cures_alone_is_named_and_timed(cure):
    result = cure(vertex(""), faults.variant_product)
    assert set(result.cures) == {"invariant-position", "expand-matrix-times-vector"}
    assert all(remedy.cost.ratio > 0 for remedy in result.remedies)


@slow
def test_a_cases_vertex_shader_is_cured_too(cure, tmp_path):
    (tmp_path / "s.vert").write_text(
        "#version 450\nlayout(location = 0) out vec2 uv;\n"
        "void main() { uv = vec2(gl_VertexIndex % 2, gl_VertexIndex / 2);"
        "gl_Position = vec4(uv * 4 - 1, 0.5, 1); }"
    )
    source = fragment("color = vec4(gl_FragCoord.z, uv, 1);")
    result = cure(source, faults.position_moves, case='vertex = "s.vert"', reference=True)
    assert (result.verdict, result.cures) == ("fixed", ("invariant-position",))
    assert shlex.split(result.remedies[0].command)[2].endswith("s.vert")


def listen_to_new(monkeypatch, kind, listener):
    """Call the listener with each new object of a class."""
    make = kind.__init__

    def make_and_tell(self, *arguments):
        make(self, *arguments)
        listener(self)

    monkeypatch.setattr(kind, "__init__", make_and_tell)


@slow
def test_narrowing_many_sites_measures_no_bounds_for_the_tries_that_fail(cure, monkeypatch):
    copies = []
    listen_to_new(monkeypatch, RoundingCopy, copies.append)
    body = "".join(f"dst[i * 30 + {n}] = -(fract(x) + {n + 1}.0);" for n in range(30))
    result = cure(compute(body), faults.negate_ignored, passes=("float-sign-by-bits",))
    assert (result.verdict, len(result.remedies[0].sites)) == ("fixed", 30)
    assert len(copies) <= 4


def test_the_bounds_of_an_input_are_freed_once_it_is_judged(swiftshader, lavapipe, tmp_path, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def count(spread):
        alive.add(spread)
        if len(alive) > 3:
            gc.collect()
        counts.append(len(alive))

    listen_to_new(monkeypatch, Spread, count)
    (path := tmp_path / "s.comp").write_text(compute("dst[i] = sin(x);").text)
    with pool_for(swiftshader, reference=lavapipe, budget=200, passes=("none",)) as pool:
        (result,) = CureTask(Input(path, path.name, False)).prepare(pool.settings).carry_out(pool)
    assert result.verdict == "same"
    assert len(counts) > 10 and max(counts) <= 3


def test_a_sound_device_needs_none(cure):
    result = cure(compute(MAX))
    assert (result.verdict, result.cures, result.remedies, result.workaround) == ("same", (), (), "not needed here")


@slow
def test_two_faults_need_two_passes_and_neither_cures_alone(cure):
    result = cure(compute(MAX + AND.replace("=", "+=") + "dst[i] = -dst[i];"), faults.vector_max, faults.vector_and)
    assert (result.verdict, result.cures) == ("fixed", ())
    assert [each.passes for each in result.remedies] == [("scalarize-min-max-clamp", "scalarize-bitwise")]


@slow
def test_three_at_once_of_which_one_cures_what_another_makes(cure):
    def clamp_dies(ctx, inst):
        if inst.opcode == Op.ExtInst and faults.is_vector(ctx, inst) and inst.args[1] in range(37, 46):
            raise CrashError("the driver died")

    source = compute(AND + "dst[i] += unpackSnorm4x8(i).x;")
    (remedy,) = cure(source, faults.vector_and, faults.unpack_snorm, clamp_dies).remedies
    assert {"scalarize-bitwise", "expand-pack-4x8"} <= set(remedy.passes)


def test_the_fewest_sites_and_a_line_that_makes_that_module(cure, cli, tmp_path):
    source = compute(f"dst[i] = min(vec3(x), p.dir).x;\n{MAX.replace('=', '+=')}\ndst[i] += min(vec2(x), vec2(K)).y;")
    build = BuildOptions(defines={"K": "2.0 + 1"})
    (remedy,) = cure(source, faults.vector_max, build=build).remedies
    assert (remedy.specs, len(remedy.sites)) == (("scalarize-min-max-clamp:sites=2",), 1)
    assert cli(*shlex.split(remedy.command)[1:]).returncode == 0
    cured = apply_passes(load_shader(tmp_path / "s.comp", build), parse_passes(remedy.specs)).binary
    assert (tmp_path / "s.comp.cured.spv").read_bytes() == cured


@pytest.mark.parametrize(
    "error",
    [
        CompileError("refused"),
        *(pytest.param(kind("failed"), marks=slow) for kind in (CrashError, DeviceTimeoutError, DeviceLostError)),
    ],
)
def test_a_driver_that_fails_on_the_original_is_wrong(error, cure):
    source, fault = compute("dst[i] = -x;"), faults.dies_of(Op.FNegate, error)
    result = cure(source, fault, passes=("float-sign-by-bits",), cost=True)
    assert (result.verdict, result.cures) == ("fixed", ("float-sign-by-bits",))
    assert result.remedies[0].cost.text == "not measured: the original does not run"
    uncured = cure(source, fault, passes=("unify-const",))
    assert uncured.verdict == ("timeout" if isinstance(error, DeviceTimeoutError) else "crash")


@slow
def test_what_vulkan_allows_is_wrong_where_check_calls_it_fixed(cure):
    """Sixteen bits are legal for mediump, and here they leave nothing of the result."""
    source = compute("mediump float t = fract(x); mediump float u = fract(t * 777.7); dst[i] = u;")
    for vulkan, cures in ((False, ("full-precision",)), (True, ())):
        assert cure(source, relaxes_to_halves, finite=True, tolerance=Tolerance(vulkan=vulkan)).cures == cures


@pytest.mark.slow
def test_a_cure_for_an_overflow_leaves_no_visible_loss(cure):
    """Only `big` overflows, and `lost` merely loses its fraction, as Vulkan allows. Rounding `fine` does not show."""
    body = """mediump float t = fract(x);
    mediump float big = fract(t * 70000.0);
    mediump float lost = fract(t * 777.7);
    mediump float fine = t * 0.5;
    dst[i] = float[](big, lost, fine)[i % 3];"""
    (remedy,) = cure(compute(body), relaxes_to_halves, finite=True, passes=("full-precision",)).remedies
    lines = {site.split(":")[1] for site in remedy.sites if "OpFMul" in site}
    first = compute(body).text.split("float big")[0].count("\n") + 1
    assert lines == {str(first), str(first + 1)}


@slow
def test_a_sampler_that_drifts_is_a_note_and_hides_no_cure(cure):
    def samples_elsewhere(ctx, inst):
        if inst.opcode == Op.ImageSampleImplicitLod:
            faults.reversed_components(ctx, inst)

    declarations = "layout(binding = 0) uniform sampler2D t; layout(location = 1) out vec2 more;"
    body = "color = texture(t, uv); more = max(uv, vec2(0.25));"
    options = {"finite": True, "budget": 0, "passes": ("scalarize-min-max-clamp",)}
    result = cure(fragment(body, declarations), samples_elsewhere, faults.vector_max, **options)
    assert result.cures == ("scalarize-min-max-clamp",)
    assert any("sampled values drift" in note for note in result.notes)


def adds_for_subtracting(ctx, inst):
    if inst.opcode == Op.FSub:
        inst.opcode = Op.FAdd


def test_where_none_helps_it_gives_the_first_departure(cure):
    result = cure(compute(MAX + "\ndst[i] -= 3.0;"), adds_for_subtracting)
    assert (result.verdict, result.cures, exit_code([result])) == ("differs", (), 1)
    assert result.witness.departure.instruction == "OpFSub"


def test_the_tolerance_says_what_is_wrong(cure):
    source = compute("dst[i] = max(vec2(fract(x)), vec2(0.5)).y;")
    assert cure(source, faults.vector_max, tolerance=Tolerance(atol=1), finite=True).verdict == "same"


CASE = 'dispatch = 1\n[inputs]\nsrc = 1.0\n"p.gain" = 0.0\n"p.bias" = 2.0\n[sizes]\ndst = 64\n[expect]\ndst = 2.0\n'


def test_a_cases_expectation_is_enough(cure):
    result = cure(compute(MAX), faults.vector_max, case=CASE, details=True)
    assert "OpCompositeExtract" in result.disassembly_diff
    assert (result.verdict, result.cures) == ("fixed", ("scalarize-min-max-clamp",))
    assert shlex.split(result.remedies[0].command)[2].endswith("s.comp")


@slow
def test_with_no_other_device_a_cure_for_a_crash_is_left_in_doubt(cure):
    fault = faults.dies_of(Op.FNegate, CrashError("died"))
    result = cure(compute("dst[i] = -x;"), fault, case="[inputs]\nsrc = 1.0\n[expect]\ndst = [-1.0]", alone=True)
    assert (result.verdict, result.cures, exit_code([result], strict=True)) == ("fixed", ("float-sign-by-bits",), 1)


@slow
def test_a_constant_is_baked_at_the_value_that_the_case_gives(cure):
    result = cure(SPEC, faults.specialisation_ignored, case="[inputs]\nN = 7\n[expect]\ndst = [0.0, 7.0, 14.0]")
    assert [remedy.specs for remedy in result.remedies] == [("bake-spec-constants:values=4:0x7",)]


SCRIPT = """#!amber
SHADER compute s GLSL
#version 450
layout(binding = 0) buffer B { uvec2 a, b; };
void main() { a = a & b; }
END
BUFFER data DATA_TYPE uint32 DATA 6 12 3 10 END
PIPELINE compute p
  ATTACH s
  BIND BUFFER data AS storage DESCRIPTOR_SET 0 BINDING 0
END
RUN p 1 1 1
EXPECT data IDX 0 EQ 2 8
"""


def test_a_scripts_expectations_are_enough(swiftshader, tmp_path):
    (path := tmp_path / "s.amber").write_text(SCRIPT)
    with miscompiling_pool(swiftshader, faults.vector_and, reference=False) as pool:
        (result,) = CureTask(Input(path, path.name, False)).prepare(pool.settings).carry_out(pool)
    assert (result.verdict, result.cures, result.remedies[0].command) == ("fixed", ("scalarize-bitwise",), "")


@slow
@pytest.mark.parametrize("fault", [faults.vector_max, faults.spec_default_zero])
def test_a_golden_is_enough(fault, cure, cli, swiftshader, tmp_path):
    (tmp_path / "s.comp").write_text(SHADERS[fault].text)
    assert cli("bless", "s.comp", "-d", swiftshader.index).returncode == 0
    result = cure(SHADERS[fault], fault, reference=False, goldens=tmp_path / "goldens", root=tmp_path)
    assert (result.verdict, result.cures) == ("fixed", (CURED_BY[fault],))


@slow
def test_an_installed_plugin_is_tried(cure, tmp_path, monkeypatch):
    (tmp_path / "plug.py").write_text(PLUGIN)
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gpuval.passes]\nadd-negated = plug:AddNegated\nbroken = nowhere:X\n")
    monkeypatch.syspath_prepend(tmp_path)
    result = cure(compute("dst[i] = float(i) - 3.0;"), adds_for_subtracting)
    assert (result.verdict, result.cures) == ("fixed", ("add-negated",))
    assert any(note.startswith("broken could not be tried") for note in result.notes)


PLUGIN = """
from gpuval.passes import PatternPass, matches
from gpuval.spirv.enums import Op

class AddNegated(PatternPass):
    name = "add-negated"

    @matches(Op.FSub)
    def rewrite(self, sub, r):
        a, b = sub.operands
        r.replace(sub, r.emit(Op.FAdd, a, r.emit(Op.FNegate, b)))
"""
HIDING = """
from gpuval.passes import Pass
from gpuval.spirv.enums import Op

class Hide(Pass):
    name = "hide"

    def apply(self, ctx):
        for inst in list(ctx.module.instructions()):
            if inst.opcode == Op.ExtInst:
                ctx.update(inst, inst.opcode, *inst.args[:2], *inst.args[:1:-1])
"""


def test_a_pass_that_hides_the_fault_on_one_input_is_no_cure(cure, tmp_path):
    """Swapping the operands of max is a sound rewrite, and moves the fault to other values."""
    (tmp_path / "hide.py").write_text(HIDING)
    source = compute("dst[i] = max(vec2(i == 0 ? 1 : x), vec2(p.gain, i == 0 ? 2 : p.bias)).y;")
    result = cure(source, faults.vector_max, case="[expect]\ndst = [2.0]\n", passes=("hide.py",), finite=True)
    assert (result.verdict, result.cures) == ("differs", ())
    assert "hide.py meets the stored values, but is wrong on other inputs" in result.notes


def test_a_rewrite_that_fails_its_own_check_is_no_cure(cure, tmp_path):
    (tmp_path / "drop.py").write_text(
        HIDING.replace("inst.opcode, *inst.args[:2], *inst.args[:1:-1]", "Op.CopyObject, inst.args[3]")
    )
    result = cure(compute(MAX), faults.vector_max, passes=("drop.py",))
    assert (result.verdict, result.cures) == ("differs", ())
    assert any(note.startswith("drop.py fails its own check") for note in result.notes)


@pytest.mark.slow
def test_a_liberty_on_the_reference_rules_out_a_cure_unless_it_is_tolerated(cure, tmp_path):
    """The rewrite negates rightly, but makes every zero positive."""
    added = "a, b = sub.operands\n        r.replace(sub, r.emit(Op.FAdd, a, r.emit(Op.FNegate, b)))"
    multiplied = "r.replace(sub, r.emit(Op.Select, r.equal(x := sub.operands[0], 0), 0, r.emit(Op.FMul, x, -1)))"
    (tmp_path / "zero.py").write_text(PLUGIN.replace("Op.FSub", "Op.FNegate").replace(added, multiplied))
    result = cure(compute("dst[i] = -x;"), faults.negate_ignored, passes=("zero.py",))
    assert (result.cures, any("try --tolerance vulkan" in note for note in result.notes)) == ((), True)
    result = cure(compute("dst[i] = -x;"), faults.negate_ignored, passes=("zero.py",), tolerance=Tolerance(vulkan=True))
    assert (result.verdict, result.cures) == ("fixed", ("zero.py",))


@pytest.mark.parametrize("compare", ["d == 0u", pytest.param("0u == d", marks=slow)])
def test_a_compare_that_is_wrong_on_one_computed_value(compare, cure):
    def ignores_the_top_bit(ctx, inst):
        if inst.opcode == Op.IEqual:
            ctx.update(inst, Op.IEqual, *(faults.doubled(ctx, inst, side) for side in inst.args))

    source = compute(f"uint d = p.mode - i * 3u - 77777u; dst[i] = 2; if ({compare}) dst[i] = 1;")
    result = cure(source, ignores_the_top_bit, passes=("unsigned-equals-zero",), budget=500)
    assert (result.verdict, result.cures) == ("fixed", ("unsigned-equals-zero",))


def test_a_driver_that_dies_of_any_switch_is_cured_of_one_that_continues(cure):
    body = "for (int n = 0; n < 3; n++) { switch (p.level + n) { case 1: continue; case 2: x = 3; } dst[i] = x + n; }"
    result = cure(compute(body), faults.dies_of(Op.Switch, CrashError("died")), passes=("switch-to-if",))
    assert (result.verdict, result.cures) == ("fixed", ("switch-to-if",))


def test_nothing_to_go_by_is_an_error(cure):
    result = cure(compute(MAX), reference=False)
    assert (result.verdict, "--reference" in result.reason) == ("error", True)


@pytest.mark.slow
def test_the_real_drivers_need_the_epsilon_for_a_fused_multiply(cli, lavapipe, swiftshader):
    line = ["cure", ROOT / "shaders" / "fma-residue.comp", "-d", lavapipe.index, "--reference", swiftshader.index]
    done = cli(*line, "--budget", 100, report=True)
    (result,) = done.results.values()
    assert (done.returncode, result["verdict"], result["cures"]) == (0, "fixed", ["eliminate-float-equals-zero"])
    assert "gpuval opt" in done.stdout


@pytest.mark.slow
def test_the_real_lavapipe_needs_switch_to_if_for_a_continue_in_nested_switches(cli, lavapipe, swiftshader):
    case = ROOT / "tests" / "data" / "driver-bugs" / "nested-continue.toml"
    done = cli("cure", case, "-d", lavapipe.index, "--reference", swiftshader.index, "--budget", 100, report=True)
    (result,) = done.results.values()
    assert (result["verdict"], result["cures"]) == ("fixed", ["switch-to-if"])
