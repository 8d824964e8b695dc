"""Rules of the validator that the user waives."""

import pytest

from gpuval.base.errors import InputError
from gpuval.spirv.tools.options import BuildOptions
from tests.sources.samples import FILES

LAYOUT = "VUID-StandaloneSpirv-None-10684"
VALID = (FILES / "version.spvasm").read_text().replace("1.4", "1.5")
# As older compilers did, it keeps a copy of a laid-out struct in a local variable.
OLD = VALID.replace("%zero =", "%local = OpTypePointer Function %S\n%zero =").replace(
    "%p =", "%copy = OpVariable %local Function\n%p ="
)


def test_the_message_says_how_and_the_waiver_runs_it(check, write):
    refused = check(write("old.spvasm", OLD))
    assert refused.verdict == "error" and refused.reason.endswith(f"add --waive {LAYOUT}")
    assert check("old.spvasm", waived=("04744",)).verdict == "error"
    result = check("old.spvasm", waived=("10684",))
    assert (result.verdict, result.doubts, LAYOUT in result.notes[0]) == ("same", (), True)


@pytest.mark.parametrize(
    ("original", "rewrite", "said"),
    [
        (VALID, OLD, "10684"),
        (OLD, OLD.replace("OpStore %p %nine", "OpStore %p %p"), "OpStore"),
        (OLD, OLD.replace("OpReturn", "OpMemoryBarrier %zero %zero\nOpReturn"), "VUID"),
        (OLD, OLD.replace("OpDecorate %buf Binding 0\n", ""), "06677"),
    ],
    ids=["a waived rule that the original keeps", "SPIR-V's own", "behind the waived one", "a binding"],
)
def test_a_rewrite_may_break_no_new_rule(original, rewrite, said, check, write):
    result = check(write("a.spvasm", original), write("b.spvasm", rewrite), waived=(LAYOUT,))
    assert result.verdict == "invalid" and said in result.reason


def test_a_finding_replays_with_the_same_waiver(gpuval, write):
    write("a.spvasm", OLD)
    write("b.spvasm", OLD.replace("%u 9", "%u 8"))
    result = gpuval("diff", "a.spvasm", "b.spvasm", "--waive", LAYOUT).results["a.spvasm"]
    assert f"--waive {LAYOUT}" in result["command"]
    assert gpuval("replay", result["witness"]["bundle"], "--waive", LAYOUT).code == 1


def test_only_an_id_can_be_waived():
    with pytest.raises(InputError, match="cannot waive 'all'"):
        BuildOptions(waived=("all",))
