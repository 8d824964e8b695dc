#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer Data { uint reached[8]; };
void main() {
    uint g = gl_LocalInvocationIndex;
    for (uint i = 0u; i < 3u; i++) {
        switch (g & 3u) {
        default:
            switch (g >> 2) {
            case 1u:
                if ((g & 1u) == 0u) break;
                continue;
            }
            return;
        }
    }
    reached[g] = g;
}
