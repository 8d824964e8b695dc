#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D albedo;
layout(binding = 1) uniform Material { vec4 tint; };

void main() {
    colour = texture(albedo, uv) * tint;
}
