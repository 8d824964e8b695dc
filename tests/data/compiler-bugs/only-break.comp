#version 450
// spirv-opt --loop-fusion crashes on a loop that only a break leaves.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, o[8]; };

void main() {
    for (int i = 0;; i++) {
        if (i >= 4) break;
        o[i] = x;
    }
}
