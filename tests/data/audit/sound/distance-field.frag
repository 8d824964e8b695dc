#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out float alpha;
layout(binding = 0) uniform sampler2D glyphs;
void main() {
    float d = texture(glyphs, uv).a, width = fwidth(d);
    alpha = smoothstep(0.5 - width, 0.5 + width, d);
}
