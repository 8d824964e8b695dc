"""Declares what old GLSL and the compatibility profile have built in, and SPIR-V has not.

Macros turn the old texture functions into today's, and each old built-in variable into an ordinary one. The module then
gets the variables' old names back, so that a case can give `gl_Vertex` a value.
"""

import re
from collections.abc import Iterator

from gpuval.spirv.tools.languages import without_comments

OWN_PREFIX = "gpuval_old_"  # before the name of a variable, until the module is built
_MOST_DRAW_BUFFERS = 8

_MATRICES = [
    f"gl_{matrix}Matrix{form}"
    for matrix in ("ModelView", "Projection", "ModelViewProjection", "Texture")
    for form in ("", "Inverse", "Transpose", "InverseTranspose")
]
_UNIFORMS = {
    **{name: "uniform mat4[8]" if "Texture" in name else "uniform mat4" for name in _MATRICES},
    "gl_NormalMatrix": "uniform mat3",
    "gl_NormalScale": "uniform float",
    "gl_Fog": "uniform struct { vec4 color; float density; float start; float end; float scale; }",
}
_COLOURS = ("gl_Color", "gl_SecondaryColor")
_VARIABLES = {
    "vert": {
        **dict.fromkeys(("gl_Vertex", *_COLOURS, *(f"gl_MultiTexCoord{unit}" for unit in range(8))), "in vec4"),
        "gl_Normal": "in vec3",
        "gl_FogCoord": "in float",
        **dict.fromkeys(("gl_FrontColor", "gl_BackColor", "gl_ClipVertex"), "out vec4"),
        **dict.fromkeys(("gl_FrontSecondaryColor", "gl_BackSecondaryColor"), "out vec4"),
        "gl_TexCoord": "out vec4[]",
        "gl_FogFragCoord": "out float",
    },
    "frag": {
        **dict.fromkeys(_COLOURS, "in vec4"),
        "gl_TexCoord": "in vec4[]",
        "gl_FogFragCoord": "in float",
        "gl_FragColor": "layout(location = 0) out mediump vec4",
        "gl_FragData": "layout(location = 0) out mediump vec4[]",
    },
}
_KEYWORDS = {"vert": {"attribute": "in", "varying": "out"}, "frag": {"varying": "in"}}
_FORMS = ("", "Proj", "Lod", "ProjLod", "Grad", "ProjGrad")
_FUNCTIONS = {
    **{
        f"texture{shape}{form}{vendor}": f"texture{form}"
        for shape in ("1D", "2D", "3D", "Cube")
        for form in _FORMS
        for vendor in ("", "ARB", "EXT")
    },
    **{f"texelFetch{shape}": "texelFetch" for shape in ("1D", "2D", "3D")},
    **{f"textureSize{shape}": "textureSize" for shape in ("1D", "2D", "3D")},
}
# These return a vector, where today's functions return a number.
_CALLS = {
    "shadow2D": "(s, p) vec4(vec3(texture(s, p)), 1.0)",
    "shadow2DProj": "(s, p) vec4(vec3(textureProj(s, p)), 1.0)",
    "shadow2DLod": "(s, p, lod) vec4(vec3(textureLod(s, p, lod)), 1.0)",
    "ftransform": "() (gl_ModelViewProjectionMatrix * gl_Vertex)",
}
_OLD_NAMES = {*_UNIFORMS, *_FUNCTIONS, *_CALLS, *_KEYWORDS["vert"], *_VARIABLES["vert"], *_VARIABLES["frag"]}
_SAMPLER_CALLED_TEXTURE = re.compile(r"\buniform\b[^;(){}]*\btexture\s*[,;]")


def is_old_version(version: str) -> bool:
    """Tell whether what follows `#version` asks for a language that glslang does not build to SPIR-V."""
    return bool(re.match(r"1[012]0\b|\d+\s+compatibility\b", version))


def names_old_feature(complaint: str) -> bool:
    """Tell whether the compiler's error is about something that this module declares."""
    return not _OLD_NAMES.isdisjoint(re.findall(r"'(\w+)'", complaint))


def with_macros(body: str, stage: str) -> str:
    """Return a joined source behind the macros that it needs."""
    words = set(re.findall(r"\w+", body))
    if "ftransform" in words:
        words |= {"gl_ModelViewProjectionMatrix", "gl_Vertex"}
    renamed = _FUNCTIONS | _KEYWORDS.get(stage, {}) | {name: OWN_PREFIX + name for name in _list_variables(stage)}
    known = {name: f" {value}" for name, value in renamed.items()} | _CALLS
    macros = {name: definition for name, definition in known.items() if name in words}
    if _SAMPLER_CALLED_TEXTURE.search(without_comments(body)):  # it would hide today's function of that name
        body = re.sub(r"(?m)^[ \t]*#[ \t]*define[ \t]+texture\w+[ \t]+texture\b|\btexture\b(?!\s*\()", _rename, body)
    return "".join(f"#define {name}{definition}\n" for name, definition in macros.items()) + body


def _rename(found: re.Match[str]) -> str:
    """Rename the sampler. A macro such as `#define texture2D texture` means the function, and stays."""
    return f"{OWN_PREFIX}texture" if found[0] == "texture" else found[0]


def declare_variables(preprocessed: str, stage: str) -> Iterator[str]:
    """Yield a declaration of each old variable that a source still uses once it is preprocessed."""
    for name, declaration in _list_variables(stage).items():
        uses = re.findall(rf"\b{OWN_PREFIX}{name}\b(?:\s*\[\s*(\d)\s*\])?", preprocessed)
        if uses:
            length = max(map(int, uses)) + 1 if all(uses) else _MOST_DRAW_BUFFERS
            yield f"{declaration.replace('[]', f'[{length}]')} {OWN_PREFIX}{name};\n"


def _list_variables(stage: str) -> dict[str, str]:
    return _UNIFORMS | _VARIABLES.get(stage, {})
