// Tints a texture, and shows the backdrop where it is clear.
#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 color;
layout(binding = 0) uniform sampler2D picture;
layout(std140, binding = 1) uniform Look { vec3 tint; vec3 backdrop; } look;

void main() {
    vec4 texel = texture(picture, uv);
    vec3 backdrop = look.backdrop * (0.5 + 0.5 * uv.y);
    color = vec4(texel.a == 0.0 ? backdrop : texel.rgb * look.tint, 1.0);
}
