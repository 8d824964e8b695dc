#version 450
// A distance field's edge, dithered by the pixel's parity. A coarse derivative does as well as a fine one.
layout(binding = 0) uniform sampler2D field;
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
void main() {
    float away = texture(field, uv).r - 0.5;
    float cover = clamp(away / (fwidth(away) + 0.001) + 0.5, 0.0, 1.0);
    colour = vec4(cover + float(int(gl_FragCoord.x) & 1) / 255.0);
}
