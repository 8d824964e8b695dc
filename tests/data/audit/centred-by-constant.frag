#version 450
layout(constant_id = 0) const int ORIGIN = 0;
layout(location = 0) in vec2 uv;
layout(location = 0) out vec2 o;
void main() {
    vec2 p = uv;
    if (ORIGIN == 3) p -= 0.5;
#ifdef MENDED
    p = abs(p);
#endif
    o = sqrt(p);  // undefined
}
