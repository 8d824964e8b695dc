"""Supplies what Shadertoy puts around a shader: its uniforms, and a `main` that calls `mainImage`."""

import re

from gpuval.spirv.tools.joining import FILE_LABEL, Joined, line_directive
from gpuval.spirv.tools.languages import has_main, without_comments

VERSION = "330"  # it takes what WebGL 2 takes, and reserves few more words
EXTENSIONS = ("GL_ARB_shading_language_420pack", "GL_ARB_shading_language_packing")

_MAIN_IMAGE = re.compile(r"\bmainImage\s*\(")
_UNIFORMS = {
    "iResolution": "vec3",
    "iTime": "float",
    "iTimeDelta": "float",
    "iFrameRate": "float",
    "iFrame": "int",
    "iChannelTime": "float[4]",
    "iChannelResolution": "vec3[4]",
    "iMouse": "vec4",
    "iDate": "vec4",
    "iSampleRate": "float",
}
_CHANNELS = ("iChannel0", "iChannel1", "iChannel2", "iChannel3")
_OUTPUT = "layout(location = 0) out highp vec4 outColor;"
_MAIN = "void main() { mainImage(outColor, gl_FragCoord.xy); }"


def is_shadertoy(code: str) -> bool:
    return bool(_MAIN_IMAGE.search(code)) and not has_main(code)


def wrap(joined: Joined) -> str:
    """Return the source between the uniforms that it does not declare itself, and `main`.

    The block is the same whichever members are used, so that two versions of a shader have one interface.
    """
    code = without_comments(joined.body)
    own = set(re.findall(r"\w+", " ".join(re.findall(r"\buniform\b[^;{]*(?:\{[^}]*)?", code))))
    members = [f"highp {kind} {name};" for name, kind in _UNIFORMS.items() if name not in own]
    lines = ["precision highp float;", "#ifndef HW_PERFORMANCE", "#define HW_PERFORMANCE 1", "#endif"]
    if members:
        lines.append(f"layout(std140, binding = 0) uniform Shadertoy {{ {' '.join(members)} }};")
    for binding, name in enumerate(_CHANNELS, 1):
        if name not in own and re.search(rf"\b{name}\b", code):
            lines += [f"#ifndef {name}Type", f"#define {name}Type sampler2D", "#endif"]
            lines.append(f"layout(binding = {binding}) uniform highp {name}Type {name};")
    return "\n".join([*lines, joined.body, f"{_locate_main_image(joined)}{_OUTPUT} {_MAIN}\n"])


def _locate_main_image(joined: Joined) -> str:
    """Return a directive that puts `main` on the line of `mainImage`, as it has none of its own."""
    blanked = re.sub(r"(?s)//[^\n]*|/\*.*?\*/", lambda comment: "\n" * comment[0].count("\n"), joined.body)
    found = _MAIN_IMAGE.search(blanked)
    before = blanked[: found.start() if found else None]
    *_, last = re.finditer(rf'#line (\d+) "{FILE_LABEL}(\d+)"\n', before)
    return line_directive(int(last[1]) + before.count("\n", last.end()), int(last[2]))
