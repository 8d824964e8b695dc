#version 450
layout(location = 0) in vec4 position;
layout(location = 1) in vec2 corner;
layout(binding = 0) uniform Camera { mat4 projection; };
layout(location = 0) noperspective out vec2 edge;
layout(location = 1) out float depth;

void main() {
    gl_Position = projection * position;
    edge = corner;
    depth = position.z;
}
