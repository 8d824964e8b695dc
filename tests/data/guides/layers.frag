// Tints two stripes of every eight. Lavapipe 26.2 loses the `continue` in the nested switches, and gives black.
#version 450
layout(location = 0) in vec3 tint;
layout(location = 0) out vec4 colour;

void main() {
    uint material = uint(gl_FragCoord.x) & 7u;
    colour = vec4(0.0, 0.0, 0.0, 1.0);
    for (uint layer = 0u; layer < 3u; layer++) {
        switch (material & 3u) {
        default:
            switch (material >> 2) {
            case 1u:
                if ((material & 1u) == 0u) break;
                continue;
            }
            return;
        }
    }
    colour.rgb = tint;
}
