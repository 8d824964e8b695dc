#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler1D ramp;
layout(binding = 1) uniform sampler1DArray palettes;
layout(binding = 2) uniform sampler2D picture;

vec4 look_up(sampler1D table, float at) { return textureOffset(table, at, 1); }

void main() {
    colour = look_up(ramp, uv.x) + texture(picture, uv) + textureGrad(palettes, uv, 0.25, 0.125);
    colour += texelFetch(ramp, int(gl_FragCoord.x) % textureSize(ramp, 0), 0) / textureSize(palettes, 0).y;
}
