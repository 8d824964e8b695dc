// Divides where the divisor is not zero. With epsilon=0 the workaround must change no bit.
#version 450
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Pairs { vec2 pairs[]; };
layout(std430, binding = 1) writeonly buffer Ratios { float ratios[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    ratios[i] = pairs[i].y == 0.0 ? 0.0 : pairs[i].x / pairs[i].y;
}
