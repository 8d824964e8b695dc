#version 450
// spirv-opt --simplify-instructions folds this to -1. For the least int it is 1.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, y, o[8]; };

void main() {
    int value = x;
    o[0] = -value / value;
}
