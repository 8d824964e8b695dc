#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Out { uint flags[]; };
shared uint found;
void main() {
    if (gl_LocalInvocationIndex == 0) found = 0;
    barrier();
    if (gl_LocalInvocationIndex % 2 == 1) found = 1;
    barrier();
    flags[gl_GlobalInvocationID.x] = found;
}
