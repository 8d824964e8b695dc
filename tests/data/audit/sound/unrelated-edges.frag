#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform U { float a, b, inner, outer; } u;
void main() {
    colour = vec4(smoothstep(u.a, u.b, uv.x), clamp(uv.y, u.inner, u.outer), sqrt(u.a - u.b), 1.0);
}
