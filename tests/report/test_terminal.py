import os
import pty
import shlex
import subprocess
import sys

import pytest

from gpuval.base.not_checked import NotChecked
from gpuval.report.terminal import print_results
from gpuval.report.text import pasteable
from gpuval.results.cures import Cost
from gpuval.results.result import DifferenceClass, Witness
from tests.report.samples import (
    HOSTILE,
    NEVER,
    OVERFLOW,
    PHONE,
    PIPE,
    RAN,
    SWIFT,
    cured,
    differs,
    fragile,
    hostile,
    mixed,
    result,
)
from tests.support import ROOT


@pytest.fixture
def printed(capsys):
    def printed(results, **options):
        print_results(results, **options)
        return capsys.readouterr().out

    return printed


def on_terminal(code):
    """What a narrow terminal gets from both streams."""
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "50", "PYTHONUTF8": "1"}
    with subprocess.Popen([sys.executable, "-c", code], stdout=theirs, stderr=theirs, env=env, cwd=ROOT) as child:
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 1 << 16):
                output += chunk
        except OSError:
            pass  # Linux's way to say that the other end closed
    os.close(ours)
    assert child.returncode == 0, output
    return output.decode()


def test_failures_lead_then_doubts_then_passes(printed):
    headings = [line.split()[0] for line in printed(mixed()).splitlines() if line[:1].isalpha()]
    assert headings == ["differs", "error", "crash", "unexercised", "same", "FAILED:"]


def test_a_finding_shows_its_whole_witness(printed):
    text = printed([differs()])
    for part in [
        "element    color pixel (3, 5).g",
        "original   0.15625",
        "rewrite    0.75",
        "2 of 6,144 elements\n",
        "source     glow.frag:12:9",
        "params.gain = -0.0",
        "needs      denormal",
        "first pass eliminate-float-equals-zero",
        "bundle     findings/glow.gpuval",
        "glow.frag:20:5: y != 0; never ran",
        f"repeat     {differs().command}\n",
    ]:
        assert part in text


def test_hazards_are_shown_and_extreme_ones_only_when_asked(printed):
    results = [fragile(), result("portable", hazards=(OVERFLOW,), runs=8)]
    text = printed(results)
    assert [line.strip() for line in text.splitlines()[2:7]] == [
        "hazard     fog.frag:6: undefined: pow of a negative base",
        "reaches color",
        "with depth = -0.5",
        "fix: use max(x, 0.0)",
        "extreme    1 hazard with extreme values, which -v shows",
    ]
    assert "mediump" not in text and text.count("which -v shows") == 2
    assert text.splitlines()[-1].startswith("FAILED: 1 fragile, 1 portable")
    assert printed(results, verbose=True).count("fog.frag:8: precision, with extreme values: mediump overflows") == 2


def test_cures_are_shown_best_first_with_their_sites_cost_and_command(printed):
    assert [line.strip() for line in printed([cured()]).splitlines()[1:7]] == [
        "cure       scalarize",
        "at fog.frag:9",
        "cost: 1.25 times the original (1.20 to 1.30)",
        "gpuval opt fog.frag -p scalarize",
        "cure       guard-pow + unify-const",
        "cure       split-clamp",
    ]
    assert printed([cured()]).endswith(f" on {PHONE}\n")


def test_a_cost_is_shown_among_many_passes(printed):
    results = [result("same", f"{number}.comp") for number in range(40)]
    assert "slow.comp\n  cost       2.00 times" in printed([*results, result("same", "slow.comp", cost=Cost(ratio=2))])


def test_a_finding_that_devices_share_is_told_once(printed):
    results = [differs(), differs(device=SWIFT, command="another"), differs(device="phone", reason="worse")]
    text = printed(results)
    assert text.count("  element ") == 2
    assert f"  also on    {SWIFT}\n" in text
    assert printed(results, verbose=True).count("  element ") == 3


def test_a_pass_shows_its_evidence_on_one_line(printed):
    lines = printed(mixed()[:1]).splitlines()
    assert lines[0] == "same         same.comp  1 of 1 site ran, 12 of 4,096 outcomes flipped, 24 runs"
    assert lines[1:3] == ["  workaround not needed here", "  note       the output was constant"]
    assert lines[-1] == f"OK: 1 same; 1 shader on {PIPE}"


def test_many_passes_are_counted_but_news_is_not(printed):
    results = [result("same", f"{number}.comp", sites=(RAN,)) for number in range(100)]
    results += [result("fixed"), result("same", "mended.comp", known="ticket 4"), result("unstable", reason="a race")]
    text = printed(results)
    assert "100 passing results not listed (100 same)" in text
    assert "57.comp" not in text
    assert all(part in text for part in ["fixed.comp", "mended.comp", "unstable.comp  a race"])
    assert "57.comp" in printed(results, verbose=True)


def test_the_matrix_needs_several_devices_and_leaves_out_dull_rows(printed):
    results = [result("same", f"{number}.comp", device) for number in range(40) for device in (PIPE, SWIFT)]
    text = printed([*results, differs(), result("same", "glow.frag", SWIFT)])
    assert f"A  {PIPE}\nB  {SWIFT}\n           A        B\nglow.frag  differs  same\n40 more shaders" in text
    assert f"A  {PIPE}" not in printed(mixed())


@pytest.mark.parametrize(
    ("results", "strict", "word"),
    [
        ([result("unexercised")], False, "OK"),
        ([result("unexercised")], True, "FAILED"),
        ([result("crash", known="ticket")], True, "OK"),
        ([result("same"), result("error", device="")], False, "ERROR"),
        ([result("unsupported")], False, "NOTHING CHECKED"),
        ([result("portable")], True, "OK"),
        ([result("fragile")], False, "FAILED"),
        ([], False, "NOTHING CHECKED"),
    ],
)
def test_the_last_line_agrees_with_the_exit_code(printed, results, strict, word):
    assert printed(results, strict=strict).splitlines()[-1].startswith(f"{word}: ")


def test_other_stages_get_one_line(printed):
    files = [NotChecked(f"{n}.geom", "of another stage") for n in range(1200)]
    brief = printed([result("same")], not_checked=files)
    assert "Passed over 1,200 files, not checked: 1,200 of another stage" in brief
    assert "1199.geom" not in brief
    assert "1199.geom" in printed([result("same")], not_checked=files, verbose=True)
    assert "Passed over" not in printed([result("same")])


def test_users_text_stays_text(printed):
    text = printed([hostile(), result("same")])
    assert "[bold]<script>" in text
    assert "\\x1b[2J\\x00\\x0a\\xff\\uffff é.frag" in text
    assert text.replace("\n", "").isprintable()


def test_a_command_with_odd_bytes_can_be_pasted():
    name = HOSTILE.replace("\x00", "").replace("\uffff", "")
    line = pasteable(shlex.join(["printf", "%s", name]))
    assert line.isprintable()
    assert subprocess.run(["bash", "-c", line], capture_output=True).stdout == os.fsencode(name)


def test_a_terminal_gets_colour_but_no_wrapping_or_markup():
    text = on_terminal(
        "from gpuval.report.terminal import *; from tests.report.samples import *; print_results([hostile()])"
    )
    assert "\x1b[1;31mdiffers" in text
    assert differs().command in text
    assert "[bold]<script>" in text
    assert "\x1b[2J" not in text


def test_an_ascii_pipe_gets_escapes_and_does_not_load_rich():
    code = (
        "import sys; from gpuval.report.terminal import *; from tests.report.samples import *\n"
        "from gpuval.report.progress import progress\n"
        "with progress(1, 'work') as advance: advance()\n"
        "print_results([result('same', 'café.comp')]); assert 'rich' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], env={"PYTHONIOENCODING": "ascii"}, cwd=ROOT, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"caf\\xe9.comp" in done.stdout


def test_the_bar_shows_only_once_a_run_is_long_and_says_what_is_being_done():
    code = (
        "from gpuval.report.progress import *\n"
        "now = 0; display = ProgressDisplay(3, '[red]work', lambda: now)\n"
        "display.notice(Activity('[b]a.frag', 'searching')); display.advance([[('same b.frag', '')]])\n"
        "now = {}; display.tick(); display.stop()"
    )
    assert on_terminal(code.format(0.5)) == ""
    shown = on_terminal(code.format(7))
    assert all(text in shown for text in ("same b.frag", "[red]work", "1/3", "[b]a.frag: searching (7 s)"))


def test_a_site_of_a_run_that_hung_is_not_said_never_to_have_run(printed):
    said = printed([result("timeout", sites=(NEVER,))])
    assert "y != 0; not seen to run" in said and "never" not in said


def test_the_classes_add_up_to_the_results_that_differ(printed):
    kinds = DifferenceClass.BEYOND, None, None, DifferenceClass.ROUNDING
    witnesses = (Witness(element="x", difference=kind) for kind in kinds)
    said = printed([result("differs", f"{n}.comp", witness=each) for n, each in enumerate(witnesses)])
    assert "Differences: 1 beyond what Vulkan allows; 2 not classed; 1 by rounding, which" in said
