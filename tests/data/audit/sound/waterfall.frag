#version 450
#extension GL_KHR_shader_subgroup_ballot : require
layout(location = 0) flat in uint material;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform U { vec4 tints[16]; } u;
void main() {
    for (;;) {
        uint current = subgroupBroadcastFirst(material);
        if (current == material) {
            colour = u.tints[current];
            break;
        }
    }
}
