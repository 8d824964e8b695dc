"""Shaders for the tests of sources and projects."""

from tests.support import DATA

FILES = DATA / "faults" / "files"
GLSL = (FILES / "double-ending.comp.glsl").read_text()
HLSL = (FILES / "named-entry.hlsl").read_text()
SCALED = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer B { TYPE v[]; };
layout(push_constant) uniform P { float gain; };
void main() { v[gl_GlobalInvocationID.x] = TYPE(gain * FACTOR); }
"""
