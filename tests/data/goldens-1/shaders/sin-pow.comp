// Vulkan allows sin() and pow() much error, and drivers use it. See `gpuval compare`.
#version 450
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Angles { float angles[]; };
layout(std430, binding = 1) writeonly buffer Sines { float sines[]; };
layout(std430, binding = 2) writeonly buffer Powers { float powers[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    sines[i] = sin(angles[i]);
    powers[i] = pow(abs(angles[i]) + 0.5, 2.2);
}
