#version 450
layout(location = 0) in vec2 uv;
layout(location = 1) in float blend;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D rock;
void main() {
    vec2 dx = dFdx(uv), dy = dFdy(uv);
    colour = vec4(0.2);
    if (blend > 0.5)
#ifdef MENDED
        colour = textureGrad(rock, uv, dx, dy);
#else
        colour = texture(rock, uv);  // derivative
#endif
}
