#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D picture;
float faded(float x) {
    for (int n = 1; n < 3; n++)
        if (x * n > 1.5) discard;
    return x;
}
void main() {
    vec4 texel = texture(picture, uv);
    if (texel.a < 0.25) discard;
    colour = vec4(texel.rgb, faded(uv.x));
}
