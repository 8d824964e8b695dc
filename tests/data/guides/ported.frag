// This is desktop.frag as a porting layer might emit it, with the texture moved and the tint in push constants.
#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(set = 1, binding = 3) uniform sampler2D albedo;
layout(push_constant) uniform Push { vec4 tint; };

void main() {
    colour = texture(albedo, uv) * tint;
}
