#version 450
layout(binding = 0) uniform sampler2D image;
layout(location = 0) out float is_last_level;
void main() {
    float level = textureQueryLod(image, 64.0 * gl_FragCoord.xy).x;
    is_last_level = float(level == float(textureQueryLevels(image) - 1));
}
