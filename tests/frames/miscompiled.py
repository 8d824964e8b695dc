"""A driver that miscompiles unpackSnorm4x8, and a scene of five draws of which two use that."""

import json
from pathlib import Path

import numpy as np

from gpuval.runtime.job import (
    Binding,
    Blend,
    Buffer,
    Clear,
    Descriptor,
    Draw,
    Equation,
    Image,
    Job,
    Read,
    Sampler,
    Shader,
    Target,
)
from gpuval.runtime.manifests import find_library
from gpuval.spirv.tools.glsl import GlslSource, build
from tests.runtime.conftest import compile_stand_in

DEVICE = "Miscompiling GPU"  # for -d
MANIFEST = "miscompiling_icd.json"
CURE = "expand-pack-4x8"
WRONG_STEPS = (1, 3)  # counted from 0; the others only inherit their pixels
WRONG_FILE, WRONG_LINE = "lit.frag", 8
SIZE = 96, 64

SOURCES = {
    "sprite.vert": """#version 450
layout(location = 0) out vec2 uv;
layout(push_constant) uniform Place { vec4 corners; } place;
void main() {
    uv = vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1);
    gl_Position = vec4(mix(place.corners.xy, place.corners.zw, uv), 0.5, 1.0);
}
""",
    "sky.frag": """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
void main() {
    color = vec4(mix(vec3(0.1, 0.2, 0.6), vec3(0.7, 0.8, 0.9), uv.y), 1.0);
}
""",
    "lit.frag": """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
layout(binding = 0) uniform Material { vec4 albedo; vec4 light; uvec4 normals; } material;
void main() {
    uint left = uv.y < 0.5 ? material.normals.x : material.normals.z;
    uint right = uv.y < 0.5 ? material.normals.y : material.normals.w;
    vec3 normal = unpackSnorm4x8(uv.x < 0.5 ? left : right).xyz;
    float diffuse = max(dot(normal, material.light.xyz), 0.0);
    color = vec4(material.albedo.rgb * (0.2 + 0.8 * diffuse), 1.0);
}
""",
    "fog.frag": """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
void main() {
    color = vec4(0.9, 0.9, 0.9, 0.6 * uv.y);
}
""",
    "vignette.frag": """#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
layout(binding = 0) uniform sampler2D scene;
void main() {
    vec2 centred = uv - 0.5;
    color = vec4(texelFetch(scene, ivec2(gl_FragCoord.xy), 0).rgb * (1.0 - dot(centred, centred)), 1.0);
}
""",
}


def install_driver(folder, wrapped):
    """Build the driver around a real one, and return its manifest. VK_ADD_DRIVER_FILES makes it known to gpuval."""
    manifest = json.loads(Path(wrapped.route.icd).read_text())
    library = compile_stand_in("miscompiling_driver", folder, "DRIVER", find_library(wrapped.route.icd))
    manifest["ICD"]["library_path"] = library
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return folder / MANIFEST


def _material(albedo):
    normals = np.int8([[-60, -60, 94, 0], [60, -60, 94, 0], [-60, 60, 94, 0], [60, 60, 94, 0]])
    return Buffer(np.float32([*albedo, 1, -0.48, -0.6, 0.64, 0]).tobytes() + normals.tobytes())


def make_scene():
    modules = {name: build(GlslSource(text, name[-4:], "vulkan1.1"), name) for name, text in SOURCES.items()}
    resources = {
        "scene": Image("R8G8B8A8_UNORM", (*SIZE, 1)),
        "screen": Image("R8G8B8A8_UNORM", (*SIZE, 1)),
        "nearest": Sampler(),
        "brick": _material((0.9, 0.4, 0.2)),
        "moss": _material((0.3, 0.8, 0.3)),
    }

    def sprite(fragment, corners, kind="", descriptor=None, image="scene", blend=None):
        resources[place := f"place {len(resources)}"] = Buffer(np.float32(corners).tobytes())
        bindings = (Binding(0, 0, kind, (descriptor,)),) if descriptor else ()
        targets = (Target(0, image, blend=blend),)
        return Draw(Shader("sprite.vert"), Shader(fragment), bindings, targets, SIZE, 4, "triangle_strip", push=place)

    whole = -1, -1, 1, 1
    steps = (
        Clear("scene", (0, 0, 0, 1)),
        sprite("sky.frag", whole),
        sprite("lit.frag", (-0.75, -0.5, -0.125, 0.5), "uniform_buffer", Descriptor("brick")),
        sprite(
            "fog.frag",
            (-1, 0, 1, 1),
            blend=Blend(Equation("SRC_ALPHA", "ONE_MINUS_SRC_ALPHA"), Equation("ZERO", "ONE")),
        ),
        sprite("lit.frag", (0.25, -0.25, 0.75, 0.75), "uniform_buffer", Descriptor("moss")),
        sprite("vignette.frag", whole, "combined_image_sampler", Descriptor("scene", "nearest"), "screen"),
        Read("screen", "screen"),
    )
    return Job(modules, resources, steps)
