#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(location = 0) uniform vec4 tint;
layout(location = 1) uniform vec4 fog;
layout(location = 2) uniform mat2 turn;
layout(binding = 0) uniform sampler2D picture;

void main() {
    colour = texture(picture, turn * uv) * tint + fog * turn[1].x;
}
