#version 450
layout(binding = 0) uniform sampler2D heights;
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
void main() {
    float here = texture(heights, uv).r;
#ifdef MENDED
    float slope = dFdxFine(here);
#else
    float slope = dFdx(here); // derivative
#endif
    float beside;
    if (mod(gl_FragCoord.x, 2.0) < 1.0)
        beside = here + slope;
    else
        beside = here - slope;
    colour = vec4(max(here, beside));
}
