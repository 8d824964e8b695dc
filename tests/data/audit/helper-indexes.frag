#version 450
#extension GL_EXT_demote_to_helper_invocation : require
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
void main() {
    float weights[4] = float[](uv.x, uv.y, 0.5, 0.25);
    int column = int(gl_FragCoord.x) % 8;
    if (column > 3) demote;
#ifdef MENDED
    column = min(column, 3);
#endif
    weights[column] = 1.0; // undefined
    colour = vec4(weights[0], weights[1], weights[2], weights[3]);
}
