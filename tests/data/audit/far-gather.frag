#version 450
layout(binding = 0) uniform sampler2D image;
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
void main() {
#ifdef MENDED
    colour = textureGather(image, uv + vec2(12, 0) / vec2(textureSize(image, 0)));
#else
    colour = textureGatherOffset(image, uv, ivec2(12, 0)); // undefined
#endif
}
