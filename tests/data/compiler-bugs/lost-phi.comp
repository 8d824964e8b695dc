#version 450
// After spirv-opt --merge-return --ssa-rewrite, spirv-cross leaves the flag for this return unset where a loop just ends.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, y, o[8]; };

void main() {
    for (int i = 0; i < 8; i++) {
        for (int j = 0; j < i; j++)
            if (o[j] > x) return;
        o[i] = y;
    }
}
