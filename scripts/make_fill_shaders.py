"""Compiles the shaders that fill a multisampled image, and spill its samples, into gpuval/runtime/vulkan/fill/."""

from pathlib import Path

from gpuval.spirv.tools.programs import compile_glsl

TARGET = Path(__file__).parent.parent / "gpuval/runtime/vulkan/fill"
COVER = """#version 450
layout(location = 0) out ivec2 source;
void main() {
    gl_Position = vec4(gl_VertexIndex == 1 ? 3 : -1, gl_VertexIndex == 2 ? 3 : -1, 0, 1);
    source = ivec2(gl_InstanceIndex >> 8, gl_InstanceIndex & 255);
}
"""
COPY = """#version 450
layout(location = 0) flat in ivec2 source;  // the layer and the sample
layout(binding = 0) uniform {prefix}sampler{kind} image;
{output}
void main() {{ {target} = texelFetch(image, {place}){part}; {mask} }}
"""
STENCIL = """#version 450
layout(location = 0) flat in ivec2 source;
layout(binding = 0) uniform usampler2DArray image;
layout(constant_id = 0) const uint BIT = 0;
layout(constant_id = 1) const bool ALL_SAMPLES = false;
void main() {
    if ((texelFetch(image, ivec3(gl_FragCoord.xy, source.x), 0).r & BIT) == 0) discard;
    gl_SampleMask[0] = ALL_SAMPLES ? -1 : 1 << source.y;
}
"""
WAYS = {
    "fill": (
        "2DArray",
        "ivec3(gl_FragCoord.xy, source.x), 0",
        "gl_SampleMask[0] = source.y == 0 ? -1 : 1 << source.y;",
    ),
    "spill": ("2DMS", "ivec2(gl_FragCoord.xy), source.y", ""),
    "spill-array": ("2DMSArray", "ivec3(gl_FragCoord.xy, source.x), source.y", ""),
}


def sources() -> dict[str, tuple[str, str]]:
    found = {"cover": (COVER, "vert"), "fill-stencil": (STENCIL, "frag")}
    for way, (kind, place, mask) in WAYS.items():
        shared = {"kind": kind, "place": place, "mask": mask}
        for name, prefix in (("float", ""), ("int", "i"), ("uint", "u")):
            output = f"layout(location = 0) out {prefix}vec4 colour;"
            text = COPY.format(prefix=prefix, output=output, target="colour", part="", **shared)
            found[f"{way}-{name}"] = text, "frag"
        found[f"{way}-depth"] = COPY.format(prefix="", output="", target="gl_FragDepth", part=".r", **shared), "frag"
    return found


if __name__ == "__main__":
    TARGET.mkdir(exist_ok=True)
    for name, (text, stage) in sources().items():
        (TARGET / f"{name}.spv").write_bytes(compile_glsl(text, stage))
