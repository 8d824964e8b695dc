#version 450
// spirv-opt --simplify-instructions drops both minus signs, but the least int is its own negative.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, y, o[8]; };

void main() {
    o[0] = -x / -y;
}
