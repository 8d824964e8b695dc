#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
void main() {
    vec2 d = uv - 0.5;
#ifdef MENDED
    d = abs(d);
#endif
    float vignette = 1.0 - pow(d.x, 6.0) - pow(d.y, 6.0);  // undefined
    colour = vec4(vec3(vignette), 1.0);
}
