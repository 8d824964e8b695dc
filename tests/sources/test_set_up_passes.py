"""Passes that run on both modules, before those that are checked."""

import pytest

SHADER = """#version 450
layout(binding = 0) buffer B { float v[64]; };
layout(local_size_x = 64) in;
void main() { uint i = gl_LocalInvocationIndex; v[i] = v[i] * 2.0 + 1.0; }
"""
SWAP = """from gpuval.passes import Pass
from gpuval.spirv.enums import Op

class Swap(Pass):
    def apply(self, ctx):
        for inst in list(ctx.module.instructions()):
            if inst.opcode == Op.FAdd:
                ctx.update(inst, Op.{}, *inst.args)
"""


@pytest.fixture(autouse=True)
def files(write):
    write("a.comp", SHADER), write("wrong.py", SWAP.format("FSub")), write("broken.py", SWAP.format("IAdd"))


def test_only_the_passes_after_the_set_up_are_checked(check):
    assert check("a.comp", passes=("wrong.py", "canonicalize-ids")).verdict == "differs"
    result = check("a.comp", passes=("setup:wrong.py", "canonicalize-ids"))
    assert result.verdict == "same" and not result.sites
    assert "both modules went through wrong.py first, which was not checked" in result.notes


def test_a_fault_after_the_set_up_is_found_on_its_line(check):
    result = check("a.comp", passes=("setup:exec:spirv-opt --ssa-rewrite {in} -o {out}", "wrong.py"))
    assert (result.verdict, result.witness.location) == ("differs", "a.comp:4")
    assert len(result.sites) == 1


@pytest.mark.parametrize("failing", ["broken.py", "exec:spirv-opt --no-such-flag {in} -o {out}"])
def test_a_set_up_pass_that_fails_is_an_error(check, failing):
    result = check("a.comp", passes=(f"setup:{failing}", "canonicalize-ids"))
    assert result.verdict == "error" and "set-up pass" in result.reason


def test_set_up_passes_come_first(gpuval):
    assert "must come before" in gpuval("check", "a.comp", "-p", "strip-debug", "-p", "setup:unify-const").said


def test_the_golden_still_holds_what_the_set_up_makes(gpuval):
    assert gpuval("bless", "a.comp").code == 0
    result = gpuval("check", "a.comp", "-p", "setup:wrong.py", "-p", "canonicalize-ids").results["a.comp"]
    assert result["verdict"] == "differs" and any("blessed without the set-up" in note for note in result["notes"])


def test_opt_applies_the_whole_chain(gpuval):
    assert gpuval("opt", "a.comp", "-p", "setup:wrong.py", "-o", "a.spv").verdicts == {"a.comp": "rewritten"}


def test_a_project_file_cannot_run_a_program_as_a_set_up_pass(write, gpuval):
    write("gpuval.toml", 'passes = ["setup:exec:true {in} {out}"]')
    assert "cannot run a program" in gpuval("check").said
