#version 450
layout(constant_id = 0) const int SAMPLES = 8;
layout(location = 0) in vec2 uv;
layout(location = 0) out vec3 o;
layout(binding = 0) uniform sampler2DMS normals;
layout(binding = 1) uniform sampler2D atlas;
void main() {
    o = normalize(texelFetch(atlas, ivec2(uv * 512.0), 0).rgb);
    for (int i = 0; i < SAMPLES; i++)
        o += normalize(texelFetch(normals, ivec2(uv * textureSize(normals)), i).rgb);
}
