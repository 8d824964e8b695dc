#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { ivec3 a[8]; int n[8]; };
layout(binding = 1) writeonly buffer Out { ivec3 picked[8]; float chosen[8]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    picked[i] = mix(a[i], a[i ^ 1u], lessThan(a[i], ivec3(0)));
    chosen[i] = n[i] > 2 ? 1.5 : -4.0;
}
