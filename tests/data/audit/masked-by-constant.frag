#version 450
#extension GL_EXT_demote_to_helper_invocation : require
layout(constant_id = 0) const bool MASKED = false;
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D albedo;
layout(binding = 1) uniform sampler2D detail;
void main() {
    colour = texture(albedo, uv);
    if (MASKED && colour.a < 0.5)
#ifdef MENDED
        demote;
#else
        discard;
#endif
    colour *= texture(detail, uv);  // derivative
}
