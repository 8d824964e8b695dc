#version 450
layout(location = 0) in vec2 uv;
layout(location = 1) flat in int kind;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D albedo;
layout(binding = 1) uniform U { int textured; } u;
void main() {
    colour = vec4(0.5);
    if (uv.x > 0.5) colour.r = 1.0;
    if (u.textured == 1 && kind == 2) colour *= texture(albedo, uv);
}
