"""Reads the fixed-function state of a pipeline: BLEND, DEPTH, STENCIL and VIEWPORT.

As in Amber, a block changes only the settings that it names, so a derived pipeline keeps the others.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.amber.resources import COMPARE_OPS
from gpuval.cases.amber.script import Script, ScriptPipeline
from gpuval.cases.amber.words import Words, misspelt, outside
from gpuval.runtime.job import BLEND_FACTORS, STENCIL_OPERATIONS, Blend, DepthBias, Viewport

# Vulkan's name for each of Amber's words. The misspellings are Amber's.
_FACTORS = {name.lower(): name for name in BLEND_FACTORS} | {"costant_alpha": "CONSTANT_ALPHA"}
BLEND_OPS = {"add": "ADD", "substract": "SUBTRACT", "reverse_substract": "REVERSE_SUBTRACT", "min": "MIN", "max": "MAX"}
_ADVANCED_BLEND_OPS = (
    "zero src dst src_over dst_over src_in dst_in src_out dst_out src_atop dst_atop xor multiply screen overlay darken "
    "lighten color_dodge color_burn hard_light soft_light difference exclusion invert invert_rgb linear_dodge "
    "linear_burn vivid_light linear_light pin_light hard_mix hsl_hue hsl_saturation hsl_color hsl_luminosity plus "
    "plus_clamped plus_clamped_alpha plus_darker minus minus_clamped contrast invert_org invert_ovg red green blue"
)
# The field of a StencilFace that each setting gives.
_STENCIL_SETTINGS = {
    "FAIL_OP": "on_fail",
    "PASS_OP": "on_pass",
    "DEPTH_FAIL_OP": "on_depth_fail",
    "COMPARE_OP": "compare",
    "COMPARE_MASK": "compare_mask",
    "WRITE_MASK": "write_mask",
    "REFERENCE": "reference",
}
_LARGEST_FLOAT = 3.4e38


def _read_settings(words: Words, block: str, table: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Return the value of each setting up to END. Several may share a line."""
    found = {}
    for setting in words.statements(block=True):
        if setting not in table:
            raise misspelt(setting, f"setting of {block}", (*table, "END"))
        found[setting] = table[setting]()
        found |= words.options(table)
    return found


def _switch(words: Words) -> bool:
    return words.choice(("on", "off")) == "on"


def _real(words: Words) -> float:
    if not abs(value := words.number()) <= _LARGEST_FLOAT:
        raise InputError(f"{value} is not a finite float")
    return float(value)


def blend(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    """Read a BLEND block. It turns blending on, for every colour attachment."""
    table: dict[str, Callable[[], Any]] = {}
    for part in ("COLOR", "ALPHA"):
        table[f"SRC_{part}_FACTOR"] = table[f"DST_{part}_FACTOR"] = lambda: _FACTORS[words.choice(_FACTORS)]
        table[f"{part}_OP"] = lambda: BLEND_OPS[words.choice(BLEND_OPS, _ADVANCED_BLEND_OPS.split())]
    given, before = _read_settings(words, "BLEND", table), pipeline.blend or Blend()
    color, alpha = (
        replace(
            old,
            source=given.get(f"SRC_{part}_FACTOR", old.source),
            destination=given.get(f"DST_{part}_FACTOR", old.destination),
            operation=given.get(f"{part}_OP", old.operation),
        )
        for part, old in (("COLOR", before.color), ("ALPHA", before.alpha))
    )
    pipeline.blend = Blend(color, alpha)


def depth(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    """Read a DEPTH block."""

    def bias() -> DepthBias:
        constant, clamp, slope = (words.after(name, partial(_real, words)) for name in ("constant", "clamp", "slope"))
        return DepthBias(constant, slope, clamp)

    def bounds() -> None:
        if [words.after(name, words.number) for name in ("min", "max")] != [0, 1]:
            raise outside("a range that could reject a fragment")

    table: dict[str, Callable[[], Any]] = dict.fromkeys(("TEST", "WRITE", "CLAMP"), partial(_switch, words))
    table |= {"COMPARE_OP": partial(words.choice, COMPARE_OPS), "BIAS": bias, "BOUNDS": bounds}
    given, state = _read_settings(words, "DEPTH", table), pipeline.rasteriser
    pipeline.tests_depth = given.get("TEST", pipeline.tests_depth)
    pipeline.writes_depth = given.get("WRITE", pipeline.writes_depth)
    pipeline.depth_test = given.get("COMPARE_OP", pipeline.depth_test)
    clamp, depth_bias = given.get("CLAMP", state.depth_clamp), given.get("BIAS", state.depth_bias)
    pipeline.rasteriser = replace(state, depth_clamp=clamp, depth_bias=depth_bias)


def stencil(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    """Read a STENCIL block. Its TEST is for both faces."""
    faces, operations = words.choice(("front", "back", "front_and_back")), [op.lower() for op in STENCIL_OPERATIONS]
    table: dict[str, Callable[[], Any]] = {"TEST": partial(_switch, words)}
    table |= dict.fromkeys(("FAIL_OP", "PASS_OP", "DEPTH_FAIL_OP"), lambda: words.choice(operations).upper())
    table |= dict.fromkeys(("COMPARE_MASK", "WRITE_MASK", "REFERENCE"), words.integer)
    given = _read_settings(words, "STENCIL", table | {"COMPARE_OP": lambda: words.choice(COMPARE_OPS).upper()})
    pipeline.tests_stencil = given.pop("TEST", pipeline.tests_stencil)
    changes = {_STENCIL_SETTINGS[setting]: value for setting, value in given.items()}
    front, back = pipeline.stencil_faces
    pipeline.stencil_faces = (
        front if faces == "back" else replace(front, **changes),
        back if faces == "front" else replace(back, **changes),
    )


def viewport(script: Script, words: Words, pipeline: ScriptPipeline) -> None:
    """Read a VIEWPORT."""
    real = partial(_real, words)
    x, y, width, height = real(), real(), words.after("SIZE", real), real()
    depths = words.options(dict.fromkeys(("MIN_DEPTH", "MAX_DEPTH"), real))
    if width <= 0:
        raise InputError("the width must be above 0")
    made = Viewport(x, y, width, height, depths.get("MIN_DEPTH", 0.0), depths.get("MAX_DEPTH", 1.0))
    pipeline.rasteriser = replace(pipeline.rasteriser, viewport=made)
