#version 450
// Each pow is NaN wherever the other is.
layout(location = 0) in vec2 uv;
layout(location = 0) out float o;
void main() {
    float d = uv.x - 0.5;
#ifdef MENDED
    d = abs(d);
#endif
    float a = pow(d, 2.5);  // undefined
    o = a + pow(d, 3.5);  // undefined
}
