#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
void main() {
    float d = length(uv - 0.5);
    colour = vec4(0.0);
#ifndef MENDED
    if (d > 0.4) return;
#endif
    colour = vec4(clamp((0.3 - d) / (fwidth(d) + 1e-4), 0.0, 1.0));  // derivative
}
