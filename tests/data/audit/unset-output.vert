#version 450
layout(location = 0) in vec3 position;
layout(location = 0) out float fog;
layout(binding = 0) uniform U { mat4 mvp; int fogMode; } u;
void main() {
    gl_Position = u.mvp * vec4(position, 1.0);
    if (u.fogMode == 1)
        fog = gl_Position.w;  // undefined
#ifdef MENDED
    else
        fog = 0.0;
#endif
}
