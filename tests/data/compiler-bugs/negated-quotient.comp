#version 450
// spirv-opt --simplify-instructions moves the minus to the constant, which is its own negative.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, y, o[8]; };

void main() {
    o[0] = -(int(0x80000000) / x);
}
