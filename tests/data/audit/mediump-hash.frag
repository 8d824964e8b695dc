#version 310 es
precision mediump float;
#ifdef MENDED
#define P highp
#else
#define P mediump
#endif
layout(location = 0) in P vec2 uv;
layout(location = 0) out vec4 colour;
float noise(P vec2 seed) {
    return fract(sin(dot(seed, vec2(12.9898, 78.233))) * 43758.5453);  // precision
}
void main() {
    colour = vec4(noise(uv));
}
