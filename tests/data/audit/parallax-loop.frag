#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform sampler2D heights;
float heightAt(vec2 p) {
#ifdef MENDED
    return textureLod(heights, p, 0.0).r;
#else
    return texture(heights, p).r;  // derivative
#endif
}
void main() {
    float level = 0.0;
    for (int i = 0; i < 8 && level < heightAt(uv + 0.05 * level); i++)
        level += 0.125;
    colour = vec4(level);
}
