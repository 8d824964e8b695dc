// Is a denormal zero? Vulkan lets each driver decide.
#version 450
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Weights { float weights[]; };
layout(std430, binding = 1) writeonly buffer Answers { uint empty[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    empty[i] = uint(weights[i] == 0.0);
}
