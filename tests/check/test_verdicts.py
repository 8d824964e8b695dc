"""Each verdict, and what comes with it."""

import json
import shlex
import sys
from itertools import count

import pytest
from msgspec.structs import replace

from gpuval.compare.arrays import Tolerance
from gpuval.harness.inputs.search import Search
from gpuval.harness.resources.pins import Pins
from gpuval.pairs.modules import paired, rewritten
from gpuval.results.failures import VerdictError
from gpuval.results.result import Result, Verdict, exit_code
from gpuval.runtime.errors import CrashError
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.programs import assemble
from gpuval.spirv.tools.sources import load_shader, preload
from tests.check.pairs import binary, compute, diff, examine, fragment, pool_for, sides
from tests.support import INPUTS, PAIRS, input_binary

PAIR_VERDICTS = json.loads((PAIRS / "expected.json").read_text())
EPSILON = "eliminate-float-equals-zero"


def pair(name):
    preload((path, BuildOptions()) for path in PAIRS.rglob("*.*"))
    return paired(name, *(load_shader(PAIRS / side / name) for side in ("original", "rewrite")), ("a", "b"))


def check(source, pool, *passes):
    return examine(rewritten("shader", binary(source), passes), pool)[0]


@pytest.mark.parametrize("name", PAIR_VERDICTS)
@pytest.mark.slow
def test_pairs_for_several_seeds(name, pool):
    modules = pair(name)
    for seed in (0, 1, 2, -5, 2**70):
        seeded = pool.view(settings=replace(pool.settings, search=Search(seed)))
        assert examine(modules, seeded)[0].verdict in PAIR_VERDICTS[name]["verdicts"], seed


@pytest.mark.slow
def test_the_harness_is_clean_under_the_validation_layer(device, layer):
    names = ("atomic-append.comp", "second-target.frag", "faint-specular.frag", "counted-loop.comp")
    with pool_for(device, validate=True) as pool:
        for name in names:
            result = examine(pair(name), pool)[0]
            assert result.verdict in PAIR_VERDICTS[name]["verdicts"], result.reason
        idle = fragment("color = vec4(<<1|2>>);", "layout(location = 1) flat in ivec3 unused[2];")
        assert diff(idle, pool).verdict == "differs"


def test_the_witness_is_shrunk_and_named(pool):
    witness = examine(pair("behind-a-mode.comp"), pool)[0].witness
    assert witness.inputs.pop("params.level") in ("41", "42", "43")
    assert witness.inputs == {"params.mode": "7331", "all else": "0"}
    assert (witness.element, witness.original, witness.location) == ("dst[0]", "-1.0", "behind-a-mode.comp:11")
    assert witness.needs == ()


def test_a_witness_says_when_it_needs_nan_and_finite_leaves_that_out(pool, lavapipe):
    assert examine(pair("nan-lost.comp"), pool)[0].witness.needs == ("NaN",)
    with pool_for(lavapipe, finite=True) as finite:
        result = examine(pair("nan-lost.comp"), finite)[0]
    assert result.verdict == "same"
    assert "nan" not in result.sites[0].operands


def test_a_difference_is_named_by_its_member(pool):
    block = "struct P { vec3 pos; vec2 vel; }; layout(std430, binding = 3) buffer B { P particles[]; };"
    result = diff(compute("if (i == 17u) particles[i].vel = vec2(1, <<2|3>>);", block), pool)
    assert (result.witness.element, result.witness.differing) == ("particles[17].vel.y", 1)


def test_nan_bits_and_tolerances_are_choices(lavapipe):
    payload = compute("dst[i] = uintBitsToFloat(<<0x7FC00000u|0x7FC00001u>> + (p.mode & 2u));")
    nudged = compute("dst[i] = uintBitsToFloat(<<0x40000000u|0x40000002u>> + i);")
    for source, tolerance, verdict in (
        (payload, Tolerance(), "unexercised"),  # all NaNs are alike, and so the changed sum never shows
        (payload, Tolerance(nan_bits=True), "differs"),
        (nudged, Tolerance(ulp=1), "differs"),
        (nudged, Tolerance(ulp=2), "same"),
    ):
        with pool_for(lavapipe, tolerance=tolerance) as pool:
            assert diff(source, pool).verdict == verdict


def test_the_epsilon_is_intended_and_its_evidence_is_counted(each_pool):
    result = check(compute("dst[i] = x - 3.0 == 0.0 ? 1.0 : 2.0;"), each_pool, EPSILON)
    (site,) = result.sites
    assert result.verdict == "intended"
    assert site.operands == ("zero", "inside epsilon", "outside", "nan")
    assert site.outcomes == (False, True)
    assert site.executions >= 128 * result.runs and site.executions % 64 == 0
    assert f"{site.flips:,} output values" in result.reason


def test_the_smallest_normal_number_is_an_epsilon_as_people_write_it():
    (site,) = rewritten(
        "shader", binary(compute("dst[i] = float(x == 0.0);")), [f"{EPSILON}:epsilon=1.17549435e-38"]
    ).rewrite.sites
    assert site.epsilon == 2.0**-126


def test_flips_that_change_no_output_are_shown(pool):
    result = check(compute("dst[i] = (x == 0.0 || abs(x) < 1.0) ? 1.0 : 2.0;"), pool, EPSILON)
    assert result.verdict == "same"
    assert result.sites[0].flips > 0


@pytest.mark.parametrize("source", [compute("dst[i] = x == 0.0 ? 1.0 : 2.0;"), fragment("color = vec4(uv.x == 0.0);")])
def test_an_operand_inside_the_epsilon_excuses_no_other_fault(source, pool):
    modules = rewritten("shader", binary(source), [EPSILON])
    module = read_module(modules.rewrite.binary)
    next(i for i in module.instructions() if i.opcode == Op.FOrdLessThan).opcode = Op.FUnordLessThan
    faulty = replace(
        modules,
        rewrite=replace(
            modules.rewrite,
            binary=(wrong := write_module(module)),
            stages=(replace(modules.rewrite.stages[0], binary=wrong),),
        ),
    )
    result = examine(faulty, pool)[0]
    assert result.verdict == "differs"
    assert result.witness.needs in (("NaN",), ("infinity",))  # interpolation makes a NaN of an infinity


def editing(tmp_path, statement):
    script = tmp_path / "edit.py"
    script.write_text(
        "import sys\nfrom gpuval.spirv.ir.binary import *\nmodule = read_module(open(sys.argv[1], 'rb').read())\n"
        f"for i in module.instructions():\n    {statement}\nopen(sys.argv[2], 'wb').write(write_module(module))\n"
    )
    return f"exec:{shlex.join([sys.executable, str(script)])} {{in}} {{out}}"


def test_the_first_pass_that_breaks_it_is_named(pool, tmp_path):
    wrong = editing(tmp_path, f"i.opcode = {Op.FSub} if i.opcode == {Op.FAdd} else i.opcode")
    source = compute("dst[i] = x == 0.0 ? 5.0 : x + 1.0;")
    result = check(source, pool, "canonicalize-ids", f"{EPSILON}:epsilon=0", wrong, "strip-debug")
    assert (result.verdict, result.witness.first_pass) == ("differs", wrong)


def test_a_pass_that_makes_the_module_invalid_is_named(tmp_path):
    wrong = editing(tmp_path, f"i.opcode = {Op.IAdd} if i.opcode == {Op.FAdd} else i.opcode")
    with pytest.raises(VerdictError, match=r"edit\.py .* makes the module invalid") as raised:
        rewritten("shader", binary(compute("dst[i] = x + 1.0;")), ["unify-const", wrong, "strip-debug"])
    assert raised.value.verdict == "invalid"


@pytest.mark.slow
def test_a_rewrite_that_hangs_is_a_timeout_and_the_next_check_goes_on(lavapipe):
    with pool_for(lavapipe, timeout=2) as pool:
        result = diff(compute("uint k = 0u; while (k != 4u) { k += <<2u|8u>>; dst[i] += x; }"), pool)
        assert result.verdict == "timeout"
        assert "on the rewrite" in result.reason
        pool.worker(lavapipe).timeout = 60
        assert examine(pair("exact.comp"), pool)[0].verdict == "same"


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ("dst[i] = x == 0.0 ? 1.0 : 1.0;", "constant"),
        ("dst[i] = uintBitsToFloat(0x7FC00001u + uint(x == 0.0));", "NaN"),
    ],
)
def test_dull_outputs_are_called_out(body, note, pool):
    assert any(note in text for text in check(compute(body), pool, f"{EPSILON}:epsilon=0").notes)


@pytest.mark.parametrize(("failures", "reason"), [(0, "differed once"), (2, "on the rewrite: planted")])
def test_trouble_that_does_not_repeat_is_never_same(failures, reason, pool, monkeypatch):
    """A real driver runs everything, but the rewrite's first answer is spoilt, or lost with its retry."""
    source = fragment("color.r = <<uv.x * 2.0|uv.x + uv.x>>;")
    worker, rewrite, calls = pool.worker(pool.devices[0]), binary(sides(source)[1]), count()
    run = worker.run

    def flaky(job):
        outputs = run(job)
        call = next(calls) if job.modules["shader"] == rewrite else failures + 1
        if call < failures:
            raise CrashError("planted")
        if call == failures == 0:
            outputs.data["color"] = bytes(len(outputs.data["color"]))
        return outputs

    monkeypatch.setattr(worker, "run", flaky)
    result = diff(source, pool)
    assert result.verdict == "unstable"
    assert reason in result.reason


def test_every_entry_point_is_checked(pool):
    text = (INPUTS / "src" / "ci_same_names.spvasm").read_text()
    modules = paired(
        "two", assemble(text, "vulkan1.2"), assemble(text.replace(" 77\n", " 78\n"), "vulkan1.2"), ("a", "b")
    )
    witness = examine(modules, pool)[0].witness
    assert (witness.original, witness.rewrite) == ("77", "78")


def test_either_byte_order_runs(pool):
    swapped = write_module(read_module(input_binary("fz_vectors")), big_endian=True)
    assert examine(rewritten("big", swapped, [f"{EPSILON}:epsilon=0"]), pool)[0].verdict == "same"


def test_a_module_that_is_mostly_rewritten_reports_blocks(pool):
    source = compute("if (p.count * p.count == 2u) x = 1.0; dst[i] = <<x + x|2.0 * x>>;")
    modules = paired("shader", *map(binary, sides(source)), ("original", "rewrite"))
    result = examine(replace(modules, rewrite=replace(modules.rewrite, mostly_rewritten=True)), pool)[0]
    assert (result.verdict, result.blocks, result.sites) == ("unexercised", (4, 6), ())


@pytest.mark.parametrize(
    ("verdicts", "plain", "strict"),
    [
        ("", 2, 2),
        ("unsupported unsupported", 2, 2),
        ("same fixed unchanged", 0, 0),
        ("same unsupported", 0, 1),
        ("intended", 0, 1),
        ("unexercised", 0, 1),
        ("unstable", 0, 1),
        ("same error", 2, 2),
        *((f"error {finding}", 1, 1) for finding in ("differs", "invalid", "crash", "timeout")),
    ],
)
def test_exit_codes(verdicts, plain, strict):
    results = [Result(name="", device="", verdict=Verdict(verdict)) for verdict in verdicts.split()]
    assert (exit_code(results), exit_code(results, strict=True)) == (plain, strict)


def test_an_epsilon_on_a_compare_that_an_earlier_pass_made_is_no_alarm(pool, tmp_path):
    exact = editing(tmp_path, f"i.opcode = {Op.FOrdEqual} if i.opcode == {Op.FOrdLessThanEqual} else i.opcode")
    assert check(compute("dst[i] = abs(x) <= 0.0 ? 1.0 : 2.0;"), pool, exact, EPSILON).verdict == "intended"


@pytest.mark.parametrize(("lane", "verdict"), [(1_000_003, "differs"), (2_000_000, "unexercised")])
@pytest.mark.slow
def test_a_large_dispatch_is_traced_and_compared_to_its_end(lane, verdict, pool):
    source = compute(f"dst[i] = x; if (i == {lane}u) dst[i] = <<1.0|2.0>>;")
    modules = paired("large", *map(binary, sides(source)), ("a", "b"))
    result = examine(replace(modules, pins=Pins(groups=(1 << 14, 1, 1))), pool)[0]
    assert result.verdict == verdict
    assert verdict != "differs" or result.witness.element == f"dst[{lane}]"


def test_a_driver_that_will_not_compile_the_original_accuses_no_rewrite(system_lavapipe):
    """Lavapipe 22 refuses OpCopyLogical between structs that have different names."""
    block = "struct S { float a; vec2 b; }; layout(binding = 3) buffer B { S s[]; };"
    plain = binary(replace(compute("S copy = s[i]; dst[i] = copy.a;", block), env="vulkan1.2"))
    module = read_module(plain)
    [i for i in module.names if i.opcode == Op.Name and i.string(1) == "S"][-1].args[1] = ord("T")
    renamed = write_module(module)
    with pool_for(system_lavapipe) as pool:
        results = [examine(paired("s", *both, ("a", "b")), pool)[0] for both in ((renamed, plain), (plain, renamed))]
    refuses = system_lavapipe.driver_version.startswith("22.")
    assert [result.verdict for result in results] == (["unsupported", "crash"] if refuses else ["same", "same"])
