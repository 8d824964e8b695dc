#version 450
layout(location = 0) in vec3 position;
layout(location = 1) in vec4 instanceQuat;
layout(set = 0, binding = 0) uniform Object { mat4 viewProj; vec4 rotation; } u;
layout(location = 0) out float turn;
void main() {
    float w = sqrt(1.0 - dot(u.rotation.xyz, u.rotation.xyz));
    vec3 p = position + 2.0 * cross(u.rotation.xyz, cross(u.rotation.xyz, position) + w * position);
    turn = 2.0 * asin(length(instanceQuat.xyz));
    gl_Position = u.viewProj * vec4(p, 1.0);
}
