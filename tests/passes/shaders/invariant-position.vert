#version 450
layout(location = 0) in vec3 position;
layout(location = 0) out vec3 shade;
layout(binding = 0) uniform Camera { mat4 view; float grow; };
void main() {
    shade = position;
    gl_Position = view * vec4(position * grow + 0.1, 1.0);
}
