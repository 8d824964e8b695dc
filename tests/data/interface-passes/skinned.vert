#version 450
layout(location = 0) in vec3 position;
layout(location = 1) in vec2 uv[2];
layout(location = 3) in mat4 model;
layout(location = 7) in dvec3 origin;
layout(location = 9) in double time;
layout(location = 10) in dvec2 drift;
layout(binding = 0) uniform Camera { mat4 projection; int set; };
layout(location = 0) out Surface { vec2 uv; mat2 turn; flat int id; vec3 world; } surface;

void main() {
    vec4 world = model * vec4(position, 1.0);
    gl_Position = projection * world;
    surface.uv = uv[set & 1] + vec2(drift * time);
    surface.turn = mat2(uv[0], uv[1]);
    surface.id = gl_VertexIndex;
    surface.world = world.xyz - vec3(origin);
}
