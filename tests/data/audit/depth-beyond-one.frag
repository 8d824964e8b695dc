#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
void main() {
    colour = vec4(uv, 0.0, 1.0);
    gl_FragDepth = uv.x + uv.y; // undefined
#ifdef MENDED
    gl_FragDepth = clamp(gl_FragDepth, 0.0, 1.0);
#endif
}
