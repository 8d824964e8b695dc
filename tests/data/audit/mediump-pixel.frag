#version 310 es
precision mediump float;
layout(location = 0) out vec4 colour;
void main() {
#ifdef MENDED
    highp
#endif
    vec2 p = gl_FragCoord.xy;
    colour = vec4(length(p) / 2000.0);  // precision
}
