#version 450
layout(binding = 0) uniform samplerCube cube;
layout(location = 0) flat in vec3 direction;
layout(location = 0) out float colour;
void main() {
    colour = textureLod(cube, direction, 0.0).r;
}
