#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// spirv-cross writes GLSL that does not compile for each of these two statements.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, y; int64_t wide; };

void main() {
    y = int16_t(x) >> 1;
    wide = pack64(ivec2(x, y));
}
