#version 450
layout(location = 0) noperspective in vec2 edge;
layout(location = 1) in float depth;
layout(location = 0) out vec4 colour;

void main() {
    colour = vec4(edge, depth, 1.0);
}
