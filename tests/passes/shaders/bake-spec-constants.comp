#version 450
layout(local_size_x = 8, local_size_x_id = 3) in;
layout(constant_id = 0) const int COUNT = 3;
layout(constant_id = 1) const float SCALE = 1.5;
layout(constant_id = 2) const bool FANCY = false;
const int TWICE = COUNT * 2 - 1;
layout(binding = 0) readonly buffer In { float x[]; };
layout(binding = 1) writeonly buffer Out { float result[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    float kept[TWICE];
    for (int n = 0; n < TWICE; n++) kept[n] = x[i] * float(n);
    result[i] = kept[COUNT] * SCALE;
    if (FANCY) result[i] = SCALE;
}
