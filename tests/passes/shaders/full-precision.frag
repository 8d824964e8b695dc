#version 450
precision mediump float;
layout(location = 0) noperspective in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform Fog { float density; float start; };
float falloff(float x) { return 1.0 / (1.0 + x * x); }
void main() {
    float depth = uv.x * density + start;
    colour = vec4(depth, falloff(uv.y), uv);
}
