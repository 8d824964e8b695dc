#version 450
layout(local_size_x = 2) in;
layout(binding = 0) uniform sampler2D picture;
layout(binding = 1) writeonly buffer Out { int widths[2]; };
void main() {
    int invocation = int(gl_LocalInvocationIndex);
    int level = min(invocation, textureQueryLevels(picture) - 1);
    widths[invocation] = textureSize(picture, level).x;
}
