#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D scene;
void main() {
    vec3 sum;
#ifdef MENDED
    sum = vec3(0.0);
#endif
    for (int i = 0; i < 4; i++)
        sum += texture(scene, uv + 0.01 * i).rgb;  // undefined
    colour = vec4(sum / 4.0, 1.0);
}
