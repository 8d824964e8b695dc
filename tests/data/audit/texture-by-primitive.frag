#version 450
#extension GL_EXT_nonuniform_qualifier : require
layout(binding = 0) uniform sampler2D materials[4];
layout(location = 0) in vec2 uv;
layout(location = 1) flat in uint material;
layout(location = 0) out vec4 colour;
void main() {
#ifdef MENDED
    colour = texture(materials[nonuniformEXT(material % 4u)], uv);
#else
    colour = texture(materials[material % 4u], uv); // undefined
#endif
}
