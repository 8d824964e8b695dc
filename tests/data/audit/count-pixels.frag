#version 450
layout(location = 0) in vec2 uv;
layout(binding = 0) buffer Counter { uint visible; };
void main() {
#ifdef MENDED
    atomicAdd(visible, 1u);
#else
    visible++;  // race
#endif
}
