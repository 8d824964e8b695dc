#version 450
layout(location = 0) in vec3 position;
layout(binding = 0) uniform U { mat4 mvp; int mapping; } u;
layout(location = 0) out float angle;
void main() {
    gl_Position = u.mvp * vec4(position, 1.0);
    angle = 0.0;
    vec3 p = position;
#ifdef MENDED
    p = clamp(p, -1.0, 1.0);
#endif
    if (u.mapping == 7)
        angle = acos(p.y);  // undefined
}
