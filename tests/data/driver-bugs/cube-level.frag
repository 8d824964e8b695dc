#version 450
layout(binding = 0) uniform samplerCube cube;
layout(location = 0) out float is_near_level_0;
void main() {
    float level = textureQueryLod(cube, vec3(0.0, 0.5 * floor(gl_FragCoord.x) + 0.1, 1.0)).y;
    is_near_level_0 = float(abs(level) < 16.0);
}
