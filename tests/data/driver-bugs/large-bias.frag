#version 450
layout(binding = 0) uniform sampler2D picture;
layout(location = 0) flat in float bias;
layout(location = 0) out float colour;
void main() {
    colour = texture(picture, vec2(0.25), bias).r;
}
