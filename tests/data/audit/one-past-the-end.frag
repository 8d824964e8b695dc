#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D scene;
#ifdef MENDED
const int LAST = 2;
#else
const int LAST = 3;
#endif
void main() {
    float weights[3] = float[](0.5, 0.3, 0.2);
    colour = vec4(0.0);
    for (int i = 0; i <= LAST; i++)
        colour += weights[i] * texture(scene, uv + 0.01 * i);  // undefined
}
