#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer A { uint places[]; };
layout(binding = 1) buffer B { uint b[]; };
void main() {
    b[places[gl_GlobalInvocationID.x]] = gl_GlobalInvocationID.x;
}
