"""`--reduce` gives a bundle of small modules that shows the same finding, and never changes the finding itself."""

import io
import os
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

import gpuval
from gpuval.base.deadline import TimeUpError
from gpuval.commands.check.plan import plan_for
from gpuval.commands.cure.plan import CureTask
from gpuval.compare.arrays import Tolerance
from gpuval.findings.bundle import parse
from gpuval.findings.reducing import attempts, search
from gpuval.findings.reducing.cuts import count_sinks
from gpuval.findings.reducing.draft import count_instructions, open_module
from gpuval.findings.reducing.tidying import optimise
from gpuval.pairs.modules import paired, rewritten
from gpuval.runtime.errors import CrashError
from gpuval.runtime.job import Dispatch
from gpuval.spirv.enums import Op
from gpuval.spirv.tools.programs import compile_glsl, run_tool
from gpuval.spirv.tools.sources import Input
from tests.check.pairs import binary, compute, fragment, pool_for, replay, sides, vertex
from tests.cure import miscompiles
from tests.support import ROOT

slow = pytest.mark.slow
BUGS = ROOT / "tests" / "data" / "compiler-bugs"
BEFORE = (
    "float a = fract(S * 3.7) + 0.25; for (int k = 0; k < 3; k++) a = a * 0.5 + fract(a * 7.3); if (a > 0.7) a -= 0.3;"
)
AFTER = "for (int k = 0; k < 2; k++) a += clamp(a * 0.3, 0.0, 5.0); if (a > 0.1) a = a * 1.5 + floor(fract(S) * 4.0);"
WRONG_PASS = """
from gpuval.passes import Pass
from gpuval.spirv.enums import Op

class Wrong(Pass):
    def apply(self, ctx):
        for each in list(ctx.module.instructions()):
            if each.opcode == Op.FDiv:
                ctx.update(each, Op.FMul, *each.args)
"""


def around(middle, stage=fragment, declarations=""):
    """Return a shader in which some code has other code before and after it."""
    source, end = {fragment: ("uv.x", "color = vec4(a, uv, 1);"), compute: ("x", "dst[i] = a;")}.get(
        stage, ("position.x", "shade.y = a;")
    )
    return stage(f"{BEFORE.replace('S', source)}\n{middle}\n{AFTER.replace('S', source)}\n{end}", declarations)


def given(source):
    return paired("shader", *map(binary, sides(source)), ("original", "rewrite"))


def reduce(modules, pool):
    reducing = pool.view(settings=replace(pool.settings, reduce=True))
    return plan_for(modules).carry_out_and_reduce(reducing)[0]


def mnemonics(module):
    ctx = open_module(module)
    return {ctx.mnemonic(each) for function in ctx.module.functions for each in function.instructions()}


@pytest.fixture
def small(tmp_path):
    """Asserts that a result was reduced and that its bundle replays, and gives the two small modules."""

    def check(result, pool, most=40, verdict="differs"):
        assert result.witness.reduced, result.notes
        bundle = parse(result.bundle, Path("small.zip"))
        modules = bundle.job.modules[bundle.module], bundle.rewrite
        assert max(map(count_instructions, modules)) == result.witness.reduced.after <= most
        (path := tmp_path / "small.zip").write_bytes(result.bundle)
        assert replay(path, pool)[0].verdict == verdict
        return modules

    return check


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        (around("a = <<min|max>>(a, 0.4);"), "FMin", "FMax"),
        *(
            pytest.param(*row, marks=slow)
            for row in [
                (around("a = <<min|max>>(a, 0.4);", compute), "FMin", "FMax"),
                (around("a = <<min|max>>(a, 0.4);", vertex), "FMin", "FMax"),
                (around("for (int k = 0; k < 4; k++) a += <<min|max>>(a, 0.4 * k);"), "FMin", "FMax"),
                (around("a = f(a) + f(a + 1);", fragment, "float f(float v) { return <<sin|cos>>(v); }"), "Sin", "Cos"),
                (around("if (<<min|max>>(a, 0.4) < 0.39) discard;"), "FMin", "FMax"),
                (
                    around(
                        "s[i % 64] = <<min|max>>(a, 0.4); barrier(); a = s[63 - i % 64];",
                        compute,
                        "shared float s[64];",
                    ),
                    "FMin",
                    "FMax",
                ),
            ]
        ),
    ],
)
def test_the_edit_is_what_stays(source, right, wrong, pool, small):
    original, rewrite = small(reduce(given(source), pool), pool)
    assert mnemonics(original) - mnemonics(rewrite) == {right}
    assert mnemonics(rewrite) - mnemonics(original) == {wrong}


@slow
def test_changes_that_make_up_for_each_other_are_not_taken_for_the_fault(pool, small):
    source = around("float b = <<a|-a>>; a = floor(a * 9) + 0.5; a = a <<+|->> b;\na = a * 2; a = <<min|max>>(a, 3.0);")
    original, rewrite = small(reduce(given(source), pool), pool)
    assert mnemonics(original) ^ mnemonics(rewrite) == {"FMin", "FMax"}


@slow
@pytest.mark.parametrize(
    ("left_out", "most"), [((), 10), (("take_common_form",), 10), (("take_common_form", "lift_culprit"), 40)]
)
def test_two_modules_with_little_in_common(left_out, most, lavapipe, small, monkeypatch):
    for name in left_out:  # so that each of the three ways is tried
        monkeypatch.setattr(search, name, lambda _: None)
    filler = "".join(
        f"if (uv.y > 0.{n}) a += fract(uv.y * {n}.3) / 4.0 + 1.0 + a * 0.125 + 2.0 - uv.y;" for n in range(9)
    )
    original, rewrite = map(binary, sides(around(f"{filler} a = a * <<0.37|0.73>>; {filler}")))
    with pool_for(lavapipe, tolerance=Tolerance(vulkan=True)) as pool:
        modules = small(reduce(paired("shader", original, optimise(rewrite, ["-O"]), ("a", "b")), pool), pool, most)
    for module, factor in zip(modules, (0.37, 0.73), strict=True):
        assert pytest.approx(factor) in [each.value for each in open_module(module).constants.by_id.values()]


def given_after(flags, text):
    """Return a module, and as a given rewrite what setup's spirv-opt makes of it."""
    if b"SPIRV-Tools 2026.4" not in run_tool("spirv-opt", "--version").stderr:
        pytest.skip("needs the spirv-opt of `gpuval setup`")
    original = compile_glsl(text, "comp")
    if "-O" not in flags:
        original = optimise(original, ["--ssa-rewrite", "--eliminate-dead-code-aggressive"])
    return paired("shader", original, optimise(original, flags), ("a", "b"))


@slow
def test_a_given_rewrite_that_spirv_opt_got_wrong_has_its_first_pass_named(pool, small):
    helper = "int mixed(int v) { int s = 0; for (int k = 0; k < 3; k++) s += (v ^ k) & 7; return s; }"
    filler = " ".join(f"if (x > {n}) o[{n + 1}] = mixed(x + {n}) + mixed(o[{n + 1}]);" for n in range(6))
    text = (BUGS / "unrolled-condition.comp").read_text()
    result = reduce(given_after(["-O"], text.replace("void main() {", f"{helper} void main() {{ {filler}")), pool)
    small(result, pool)
    assert "at --loop-unroll" in result.witness.first_pass


@slow
def test_a_store_that_only_moved_stays_in_both_and_one_invocations_turn_is_enough(pool, small):
    result = reduce(given_after(["--loop-fission=1"], (BUGS / "split-loop.comp").read_text()), pool)
    assert [count_sinks(open_module(module)) for module in small(result, pool)] == [2, 2]
    assert sum(isinstance(step, Dispatch) for step in parse(result.bundle, Path("small.zip")).job.steps) == 1


def test_a_pass_is_applied_again(pool, small, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_PASS)
    passes = [str(tmp_path / "wrong.py")]
    original, rewrite = small(reduce(rewritten("shader", binary(around("a /= 1.5 + a;")), passes), pool), pool, most=10)
    assert "OpFDiv" in mnemonics(original)
    assert rewritten("small", original, passes).rewrite.binary == rewrite


@slow
def test_a_farms_worker_runs_no_pass_of_the_clients(pool, small, tmp_path):
    (path := tmp_path / "wrong.py").write_text(WRONG_PASS)
    modules = rewritten("shader", binary(around("a /= 1.5 + a;")), [str(path)])
    path.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    small(reduce(modules, pool.view(settings=replace(pool.settings, on_farm_worker=True))), pool)
    assert not (tmp_path / "ran").exists()


@slow
def test_the_first_wrong_pass_of_spirv_opt_is_named(pool, small):
    """Relaxing floats to halves is wrong for a shader that needs more bits."""
    flags = "--ssa-rewrite --eliminate-dead-code-aggressive --relax-float-ops --convert-relaxed-to-half --merge-blocks"
    spec = f"exec:spirv-opt {flags} {{in}} -o {{out}}"
    result = reduce(rewritten("shader", binary(around("a = fract(a * 4001.0);")), [spec]), pool)
    small(result, pool)
    assert result.witness.first_pass == f"{spec}, at --convert-to-half-pass (pass 4 of 5)"


@slow
def test_undefined_behaviour_stays_that(pool, small, tmp_path):
    source = around("float t[4] = float[](a, 1, 2, 3); a = t[i % <<4|5>>];", compute)
    small(reduce(given(source), pool), pool)
    assert replay(tmp_path / "small.zip", pool)[0].reason.startswith("only the rewrite is undefined")


@slow
def test_a_race_does_not_become_an_unset_read(pool, small, tmp_path):
    body = "uint l = gl_LocalInvocationID.x; s[l] = x; <<barrier();|>> dst[i] = s[63u - l];"
    small(reduce(given(compute(body, "shared float s[64];")), pool), pool)
    assert "invocations race" in zipfile.ZipFile(tmp_path / "small.zip").read("report.txt").decode()


@slow
@pytest.mark.parametrize("crashes", [False, True])
def test_a_devices_fault_stays_on_that_device(crashes, swiftshader, small, tmp_path):
    fault = miscompiles.dies_of(Op.FNegate, CrashError("it died")) if crashes else miscompiles.negate_ignored
    (path := tmp_path / "s.frag").write_text(around("a = 2.0 + sqrt(a) * -a;").text)
    with miscompiles.miscompiling_pool(swiftshader, fault, reduce=True, budget=100) as pool:
        (result,) = CureTask(Input(path, path.name, False)).prepare(pool.settings).carry_out_and_reduce(pool)
        assert result.cures == ("float-sign-by-bits",)
        original, _ = small(result, pool, most=10, verdict="crash" if crashes else "differs")
    assert "OpFNegate" in mnemonics(original)
    with pool_for(swiftshader) as sound:
        assert replay(tmp_path / "small.zip", sound)[0].verdict == "same"


@slow
def test_compare_leaves_the_code_that_a_driver_gets_wrong(cli, lavapipe, swiftshader, tmp_path):
    """With no store left, an output would differ between two devices as well."""
    case = ROOT / "tests" / "data" / "driver-bugs" / "cube-corner.toml"
    done = cli("compare", case, "-d", swiftshader.name, "--reference", lavapipe.name, "--reduce")
    assert done.returncode == 1
    (path,) = (tmp_path / "gpuval-findings").iterdir()
    listing = zipfile.ZipFile(path).read("original.spvasm").decode()
    assert "OpImageSample" in listing and "OpStore" in listing


@pytest.mark.parametrize(("error", "cause"), [(TimeUpError, "the time ran out"), (KeyError, "a bug in gpuval")])
def test_a_reduction_that_fails_leaves_the_finding_as_it_was(error, cause, pool, monkeypatch):
    def fail(_self):
        raise error

    plan = plan_for(given(fragment("color = vec4(<<min|max>>(uv.x, 0.5));")))
    (whole,) = plan.carry_out(pool)
    monkeypatch.setattr(search.Reducer, "_search", fail)
    result = plan.reduce(whole, pool)
    assert replace(result, notes=result.notes[:-1]) == whole
    assert result.notes[-1].startswith("the shader was not reduced") and cause in result.notes[-1]


@slow
def test_a_reduction_that_is_cut_short_keeps_what_it_has(pool, small, monkeypatch):
    plan = plan_for(given(around("a = <<min|max>>(a, 0.4);")))
    (whole,) = plan.carry_out(pool)
    monkeypatch.setattr(attempts, "MAX_TRIES", 1)
    result = plan.reduce(whole, pool)
    small(result, pool, most=result.witness.reduced.before)
    assert result.witness.reduced.cut_short
    assert replace(result, bundle=whole.bundle, witness=replace(result.witness, reduced=None)) == whole


@slow
def test_replay_reduces_a_bundle_and_adds_glsl_where_it_can(cli, tmp_path):
    source = around("a = <<min|max>>(a, 0.4);", fragment, "layout(binding = 0) uniform sampler2D picture;")
    for name, side in zip("ab", sides(source), strict=True):
        (tmp_path / f"{name}.frag").write_text(side.text.replace("vec4(a, uv, 1)", "a + texture(picture, uv)"))
    (tool := tmp_path / "spirv-cross").write_text("#!/bin/sh\ncat >/dev/null; echo '// some GLSL'\n")
    tool.chmod(0o755)
    cli("diff", "a.frag", "b.frag", "--findings", "large")
    (large,) = (tmp_path / "large").iterdir()
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = cli("replay", large, "--reduce", "--findings", "small", env=env)
    assert done.returncode == 1 and "instructions to 7" in done.stdout
    (path,) = (tmp_path / "small").iterdir()
    assert zipfile.ZipFile(path).read("rewrite.glsl") == b"// some GLSL\n"
    assert "picture" in parse(large.read_bytes(), large).job.resources
    assert "picture" not in parse(path.read_bytes(), path).job.resources
    assert cli("replay", path).returncode == 1


@slow
def test_the_api(lavapipe):
    original, rewrite = map(binary, sides(around("a = <<min|max>>(a, 0.4);")))
    result = gpuval.check(original, rewrite=rewrite, device=lavapipe, reduce=True)
    assert b"FMax" in zipfile.ZipFile(io.BytesIO(result.bundle)).read("rewrite.spvasm")
    assert result.witness.reduced.after < 10 < result.witness.reduced.before
