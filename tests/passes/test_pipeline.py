import itertools
import re
import shlex
import sys

import pytest

from gpuval.base.errors import InputError
from gpuval.passes import Change, Op, Pass, pipeline
from gpuval.passes.base import PassError
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.passes.sites.align import Alignment
from gpuval.passes.sites.site import PassOutput
from gpuval.spirv.tools.validation import validate
from tests.spirv.modules import Named, compute, module, rewrite
from tests.support import ROOT, input_binary

FLOAT = "eliminate-float-equals-zero"
SAMPLE = input_binary("fz_mode_seven")


def python(code):
    return f"exec:{shlex.join([sys.executable, '-c', code])} {{in}} {{out}}"


def user_pass(tmp_path, body, options=""):
    path = tmp_path / "my pass.py"
    path.write_text(f"from gpuval.passes import *\nclass Mine(Pass):\n {options}\n def apply(self, ctx):\n  {body}\n")
    return str(path)


@pytest.mark.parametrize("spec", [FLOAT, f"{FLOAT}:epsilon=0", f"{FLOAT}:epsilon=1e-07", "exec:cp {in} {out}"])
def test_a_spec_parses_back(spec):
    assert parse_passes([spec])[0].spec == spec


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("unify", "unknown pass 'unify'; choose from eliminate"),
        ("", "unknown pass"),
        ("unify-const:x=1", "no option 'x'; it has none"),
        (f"{FLOAT}:epsilon", "give epsilon once"),
        (f"{FLOAT}:epsilon=1,epsilon=2", "give epsilon once"),
        (f"{FLOAT}:epsilon=tiny", "epsilon must be a number"),
        (f"{FLOAT}:epsilon=-1", "not negative"),
        (f"{FLOAT}:epsilon=nan", "finite"),
        ("exec:", "needs {in} and {out}"),
        ("exec:cp {in}", "needs {out}"),
        ("exec:cp '{in} {out}", "No closing quotation"),
        ("exec:no-such-program {in} {out}", "there is no program 'no-such-program'"),
        ("missing.py", "missing.py: no such file"),
    ],
)
def test_a_bad_spec_is_explained(spec, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_passes([spec])


def test_no_change_gives_the_very_input_and_every_stage():
    result = rewrite(SAMPLE, "unify-const", "exec:cp {in} {out}")
    assert result.binary is SAMPLE and not result.sites
    assert result.stages == (PassOutput("unify-const", SAMPLE), PassOutput("exec:cp {in} {out}", SAMPLE))


@pytest.mark.parametrize(
    "specs",
    list(
        itertools.permutations([FLOAT, "canonicalize-ids", "strip-debug", "exec:spirv-opt --compact-ids {in} -o {out}"])
    ),
)
def test_a_site_points_into_the_original_in_any_order(specs):
    binary = input_binary("all_debug_info")
    [site] = rewrite(binary, *specs).sites
    assert [inst.opcode for inst in Named.of(binary).at(site.original)] == [Op.FOrdEqual]
    assert (site.pass_name, site.location) == (FLOAT, "probe.comp:6")


def test_sites_in_what_an_earlier_pass_made_are_anchored_in_the_final_rewrite(tmp_path):
    binary = module("%c = OpFOrdLessThan %bool %x %zero")
    make_equal = user_pass(
        tmp_path, "c = ctx.module.functions[0].blocks[0].body[1]; ctx.update(c, Op.FOrdEqual, *c.args)"
    )
    result = rewrite(binary, make_equal, FLOAT, "exec:spirv-opt --strip-debug {in} -o {out}", "canonicalize-ids")
    before, after = Named.of(binary), Named.of(result.binary)
    assert [before.at(site.original) for site in result.sites] == [[before.inst("c")], [before.inst("entry")]]
    anchors = [[inst.name for inst in after.at(site.rewrite)] for site in result.sites]
    assert anchors == [["OpLabel"], ["OpExtInst", "OpFOrdLessThan"]]
    assert [site.pass_name for site in result.sites] == ["my pass", FLOAT]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import sys; sys.exit('no\\ngood')", "exit status 1: no good"),
        ("pass", "it wrote no output file"),
        ("import os; os.kill(os.getpid(), 9)", "died of signal 9"),
        ("import sys; open(sys.argv[2], 'w').write('text')", "its output: word 0: not SPIR-V"),
    ],
)
def test_a_program_that_fails_is_a_pass_error(code, message):
    with pytest.raises(PassError, match=rf"^a\.spv: pass exec:.* failed: {message}") as caught:
        apply_passes(SAMPLE, parse_passes([python(code)]), "a.spv")
    assert caught.value.pass_spec == python(code)


def test_a_program_that_hangs_is_stopped():
    with pytest.raises(PassError, match=r"no result in 0\.2 s"):
        apply_passes(SAMPLE, parse_passes([python("import time; time.sleep(60)")]), timeout=0.2)


def test_a_command_meets_no_shell(tmp_path):
    with pytest.raises(PassError):
        rewrite(SAMPLE, f"exec:true {{in}} {{out}} ; touch {tmp_path}/mark")
    assert not (tmp_path / "mark").exists()


def test_a_file_takes_options_and_keeps_them_in_its_spec(tmp_path):
    path = user_pass(tmp_path, "pass", "times: int = 1; loud: bool = False; tag: str = ''")
    [parsed] = parse_passes([f"{path}:times=3,loud=True,tag=a.py"])
    assert (parsed.inner.times, parsed.inner.loud, parsed.spec) == (3, True, f"{path}:times=3,loud=true,tag=a.py")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", r"ZeroDivisionError: division by zero \(my pass\.py, line 5\)"),
        ("ctx.definition(0)", r"KeyError: 0 \(my pass\.py, line 5\)"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("return [1]", "must give Change objects"),
        ("ctx.module.declarations.pop(0)", "its output: word"),
        ("ctx.module.capabilities[0].args[0] = -1", "its result cannot be written"),
    ],
)
def test_a_users_mistake_is_one_line(tmp_path, body, message):
    with pytest.raises(PassError, match=message):
        rewrite(SAMPLE, user_pass(tmp_path, body))


@pytest.mark.parametrize(("text", "message"), [("def (", "SyntaxError"), ("x = 1", "exactly one subclass")])
def test_a_file_that_holds_no_pass_is_explained(tmp_path, text, message):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.py: .*{message}"):
        parse_passes([str(tmp_path / "bad.py")])


class Forgetful(Pass):
    name = "forgetful"

    def apply(self, ctx):
        first, second = (inst for inst in ctx.module.instructions() if inst.opcode == Op.FAdd)
        first.opcode = second.opcode = Op.FSub
        yield Change([first], "told")


def test_what_a_users_pass_does_not_report_is_found():
    result = apply_passes(compute("f[0] += 1; f[1] += 2;"), [Forgetful()])
    assert [site.description.partition(": ")[2] for site in result.sites] == ["told", "became OpFSub"]


def documented_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "writing-a-pass.md").read_text(), re.DOTALL)


def test_the_walk_through_gives_the_sites_that_it_reports(tmp_path):
    (tmp_path / "clamp.py").write_text(documented_blocks("python")[1])
    binary = compute("f[0] = clamp(f[1], 0.0, 1.0); f[2] = clamp(vec2(f[3]), 0.0, f[4]).y; n = clamp(n, 1, 2);")
    result = rewrite(binary, str(tmp_path / "clamp.py"))
    assert len(result.sites) == 2
    assert validate(result.binary) is None
    ctx = Named.of(result.binary)
    calls = [ctx.mnemonic(inst) for inst in ctx.main.instructions() if ctx.extended(inst)]
    assert calls == ["FMax", "FMin", "FMax", "FMin", "SClamp"]
    assert len(rewrite(binary, f"{tmp_path}/clamp.py:vectors_only=true").sites) == 1


@pytest.mark.parametrize("specs", [["canonicalize-ids"], [FLOAT, "canonicalize-ids", "strip-debug", "unify-const"]])
def test_a_rewrite_that_nobody_checks_has_the_same_bytes_and_sites(specs):
    checked, unchecked = (apply_passes(SAMPLE, parse_passes(specs), checked=each) for each in (True, False))
    assert (unchecked.binary, unchecked.sites) == (checked.binary, checked.sites)


def test_only_a_rewrite_that_will_be_checked_is_aligned_after_renumbering(monkeypatch):
    aligned = []
    monkeypatch.setattr(pipeline, "Alignment", lambda *modules: aligned.append(modules) or Alignment(*modules))
    apply_passes(SAMPLE, parse_passes(["canonicalize-ids", "strip-debug"]), checked=False)
    assert not aligned
    apply_passes(SAMPLE, parse_passes(["canonicalize-ids", "strip-debug"]))
    assert len(aligned) == 2
