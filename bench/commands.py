"""Times every command through every front, on a small shader, a large one and one that is ten times as large.

Usage: python -m bench.commands [--statements N] [--only REGEX] [--sizes SIZE ...] [--other DEVICE] [--time SECONDS]

It prints a Markdown table. Each cell has the CPU seconds of all processes, the drivers' share of them, and the peak
memory of all processes together. A cell names the verdict too, if that is not the expected one. Everything runs on
setup's lavapipe with one job and with every cache of searches and of Mesa off. `compare` and `cure` add `--other`.
The farm's start is not counted. The relay is built with `cc`, and runs on a pipe.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.analysis import size_of
from bench.farm import start_farm
from bench.meter import measure
from gpuval.base.cache import toolchain_dir
from gpuval.runtime import android
from gpuval.runtime.devices import find_devices
from gpuval.spirv.tools.glsl import GlslSource, build

PASS = "eliminate-float-equals-zero:epsilon=0"
SIZES = ("small", "large", "tenfold")
HEAD = """#version 450
layout(location = 0) in vec2 uv;
layout(location = 1) in vec3 normal;
layout(location = 0) out vec4 color;
layout(binding = 0) uniform sampler2D picture;
layout(binding = 1) uniform Params { vec4 lights[8]; vec2 texel; float gain; int mode; } p;
void main() {
    vec3 n = normalize(normal), sum = vec3(0);
"""
# A site comes first, so that even the small shader has one. Each statement adds to the colour, as in a lighting pass.
STATEMENTS = (
    "sum += p.lights[{light}].w == 0.0 ? vec3({weight}) : p.lights[{light}].xyz * {weight};",
    "sum += texture(picture, uv + p.texel * vec2({step}, {light})).rgb * {weight};",
    "sum += max(dot(n, p.lights[{light}].xyz), 0.0) * {weight} * p.gain;",
    "if (uv.x > {edge}) sum += mix(n, p.lights[{light}].zyx, {edge}) * {weight};",
    "sum += smoothstep(0.0, {edge}, abs(uv.y - n.z)) * {weight};",
    "sum += sqrt(abs(n * {step}.5 + p.lights[{light}].w)) * {weight};",
    "for (int k = 0; k < 3; k++) sum.x += clamp(p.lights[k].y * n[k], -{edge}, 1.0) * {weight};",
    "if (p.mode == {step}) sum += exp2(-abs(n.yzx)) * {weight};",
)
API = """
import gpuval
from msgspec.structs import replace
device = next(each for each in gpuval.devices() if each.pinned)
if {relay!r}:
    device = replace(device, remote=True, route=replace(device.route, relay=({relay!r}, device.route.loader)))
with gpuval.Gpu(device, time={time}) as gpu:
    print(gpu.check({arguments}).verdict)
"""


class Row(NamedTuple):
    """One command through one front."""

    command: str
    front: str
    line: list
    expected: str  # a pattern for the start of a line of its output
    golden: bool = False  # whether it starts with a golden


def make_shader(statements, wrong=False):
    """Return a fragment shader's binary. With `wrong`, its middle statement has twice the weight."""
    dice, lines = Random(statements), []
    for number in range(statements):
        weight = round(dice.uniform(0.1, 0.9), 3) * (2 if wrong and number == statements // 2 else 1)
        values = {"light": dice.randrange(8), "step": dice.randrange(9), "edge": round(dice.uniform(0.1, 0.9), 2)}
        lines.append(STATEMENTS[number % len(STATEMENTS)].format(weight=weight, **values))
    return build(GlslSource(HEAD + "\n".join(lines) + "\ncolor = vec4(sum, 1);\n}", "frag", "vulkan1.1"), "shader.frag")


def write_inputs(folder, statements):
    """Write a shader, a right rewrite, a wrong one and a case. Return how many instructions the shader has."""
    folder.mkdir()
    (folder / "shader.spv").write_bytes(shader := make_shader(statements))
    (folder / "wrong.spv").write_bytes(make_shader(statements, wrong=True))
    subprocess.run(
        [toolchain_dir() / "bin" / "spirv-opt", "-O", "shader.spv", "-o", "right.spv"], cwd=folder, check=True
    )
    (folder / "case.toml").write_text(f'shader = "shader.spv"\npasses = ["{PASS}"]\n')
    return size_of(shader)


def list_rows(given, relay):
    """Yield every command through each front that offers it."""
    lavapipe = next(each.name for each in find_devices() if each.pinned)
    check, golden = ("check", "shader.spv", "-p", PASS), ("check", "shader.spv", "-p", "none", "--goldens", "goldens")

    def cli(*words, device=lavapipe):
        return [sys.executable, "-m", "gpuval", *words, "-d", device, "-j", "1", "--time", given.time]

    def api(arguments, relay=""):
        return [sys.executable, "-c", API.format(arguments=arguments, relay=str(relay), time=given.time)]

    def pytest(*words):
        return [sys.executable, "-m", "pytest", "-q", "case.toml", "--gpuval-time", given.time, *words]

    for front in ("command line", "farm"):
        yield Row("`check`", front, cli(*check), "same")
        yield Row("`diff`, after `spirv-opt -O`", front, cli("diff", "shader.spv", "right.spv"), "same")
        yield Row("`diff`, with a finding", front, cli("diff", "shader.spv", "wrong.spv"), "differs")
        yield Row("`bless`", front, cli("bless", "shader.spv"), "recorded")
        yield Row("a golden's check", front, cli(*golden), "same", golden=True)
        yield Row("`compare`", front, cli("compare", "shader.spv", "-d", given.other), "same")
    front = "command line"
    yield Row("`audit`", front, cli("audit", "shader.spv"), "OK")
    yield Row("`cure`", front, cli("cure", "shader.spv", "--reference", lavapipe, device=given.other), "same")
    opt = [sys.executable, "-m", "gpuval", "opt", "shader.spv", "-p", PASS, "-p", "canonicalize-ids", "-o", "out.spv"]
    yield Row("`opt`", front, opt, "1 rewritten")
    yield Row("`check --html`", front, cli(*check, "--html", "page"), "same")
    for front, through in (("API", ""), ("relay", relay)):
        yield Row("`check`", front, api(f"'shader.spv', passes={PASS!r}", through), "same")
        yield Row("`diff`, with a finding", front, api("'shader.spv', rewrite='wrong.spv'", through), "differs")
        yield Row("a golden's check", front, api("'shader.spv', golden=True", through), "same", golden=True)
    yield Row("`check`", "pytest", pytest(), "1 passed")
    yield Row("`bless` and `check`", "pytest", pytest("--gpuval-bless"), "1 passed")


def run_cell(row, folder):
    """Run one row on the inputs in a folder. Return its CPU seconds and the cell's text."""
    goldens, aside = folder / "goldens", folder / "blessed"
    if row.golden:
        if not aside.exists():
            measure([sys.executable, "-m", "gpuval", "bless", "shader.spv", "--goldens", aside], folder)
        shutil.copytree(aside, goldens)
    usage = measure(row.line, folder)
    if goldens.exists():
        if row.expected == "recorded" and not aside.exists():
            shutil.copytree(goldens, aside)
        shutil.rmtree(goldens)
    text = f"{usage.seconds:.1f} s, {usage.in_drivers / usage.seconds:.0%}, {usage.memory >> 20} MB"
    if not re.search(f"^{row.expected}", usage.output, re.MULTILINE):
        print(usage.output, file=sys.stderr)
        lines = [line for line in usage.output.splitlines() if line and not line.startswith("gpuval: ")]
        text += f" ({lines[0].split()[0] if lines else f'exit status {usage.status}'})"
    return usage.seconds, text


def print_row(row, folders):
    """Print a row of the table, with how many times the last size costs of the one before."""
    seconds, cells = zip(*(run_cell(row, folder) for folder in folders), strict=True)
    growth = f"x{seconds[-1] / seconds[-2]:.1f}" if len(seconds) > 1 else ""
    print(f"| {row.command} | {row.front} | {' | '.join(cells)} | {growth} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--statements", type=int, default=80, help="of the large shader; each has about 25 instructions"
    )
    parser.add_argument("--only", default="", help="the rows in whose 'COMMAND, FRONT' this pattern is found")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--other", default="SwiftShader", help="the second device")
    parser.add_argument("--time", type=float, default=600, help="the limit for one shader")
    given = parser.parse_args()
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
    statements = {"small": 4, "large": given.statements, "tenfold": 10 * given.statements}
    with TemporaryDirectory() as name:
        scratch = Path(name)
        folders = [scratch / size for size in given.sizes]
        heads = [f"{write_inputs(folder, statements[folder.name]):,} instructions" for folder in folders]
        print(f"| Command | Through | {' | '.join(heads)} | Last step |")
        print("|---" * (len(heads) + 3) + "|")
        relay = scratch / "relay"
        subprocess.run(["cc", "-O2", Path(android.__file__).with_name("relay.c"), "-o", relay, "-ldl"], check=True)
        rows = [row for row in list_rows(given, relay) if re.search(given.only, f"{row.command}, {row.front}")]
        for row in rows:
            if row.front != "farm":
                print_row(row, folders)
        if on_farm := [row for row in rows if row.front == "farm"]:
            with ExitStack() as stack:  # it starts only now, so that its memory counts in no other row
                farm = start_farm(stack, scratch / "tls")
                for row in on_farm:
                    print_row(row._replace(line=[*row.line, *farm.flags]), folders)


if __name__ == "__main__":
    main()
