#version 310 es
precision mediump float;
layout(location = 0) in vec3 normal;
layout(location = 0) out vec4 colour;
struct Light { vec3 direction; vec3 colour; };
layout(std140, binding = 0) uniform U { Light lights[2]; int lightCount; float gamma; } u;
void main() {
    vec3 sum = vec3(0.03);
    for (int i = 0; i < u.lightCount; i++)
        sum += u.lights[i].colour * max(dot(normal, u.lights[i].direction), 0.0);
    colour = vec4(pow(sum, vec3(1.0 / u.gamma)), 1.0);
}
