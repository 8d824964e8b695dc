"""Compiles the shaders that fill a multisampled image into gpuval/runtime/vulkan/fill/."""

from pathlib import Path

from gpuval.spirv.tools import compile_glsl

TARGET = Path(__file__).parent.parent / "gpuval/runtime/vulkan/fill"
COVER = """#version 450
void main() { gl_Position = vec4(gl_VertexIndex == 1 ? 3 : -1, gl_VertexIndex == 2 ? 3 : -1, 0, 1); }
"""
FILL = """#version 450
layout(constant_id = 0) const int layer = 0;
layout(binding = 0) uniform {prefix}sampler2DArray source;
{output}
void main() {{ {target} = texelFetch(source, ivec3(gl_FragCoord.xy, layer), 0){part}; }}
"""


def sources() -> dict[str, tuple[str, str]]:
    found = {"cover": (COVER, "vert")}
    for name, prefix in (("float", ""), ("int", "i"), ("uint", "u")):
        output = f"layout(location = 0) out {prefix}vec4 colour;"
        found[name] = FILL.format(prefix=prefix, output=output, target="colour", part=""), "frag"
    found["depth"] = FILL.format(prefix="", output="", target="gl_FragDepth", part=".r"), "frag"
    return found


if __name__ == "__main__":
    TARGET.mkdir(exist_ok=True)
    for name, (text, stage) in sources().items():
        (TARGET / f"{name}.spv").write_bytes(compile_glsl(text, stage))
