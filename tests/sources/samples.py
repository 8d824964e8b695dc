"""Shaders for the tests of sources and projects."""

from tests.support import DATA

FILES = DATA / "faults" / "files"
GLSL = (FILES / "double-ending.comp.glsl").read_text()
HLSL = (FILES / "named-entry.hlsl").read_text()
INCLUDING = """#version 450
#include "tone.glsl"
layout(local_size_x = 8) in;
layout(binding = 0) buffer B { float v[]; };
void main() { v[gl_GlobalInvocationID.x] = tone(v[gl_GlobalInvocationID.x]); }
"""
TRIPLE, ADD_THREE = (f"float tone(float x) {{ return x {sign} 3.0; }}\n" for sign in "*+")
SCALED = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer B { TYPE v[]; };
layout(push_constant) uniform P { float gain; };
void main() { v[gl_GlobalInvocationID.x] = TYPE(gain * FACTOR); }
"""


def array_of(name, binary):
    return f"const unsigned char {name}[] = {{{', '.join(map(hex, binary))}}};\n"
