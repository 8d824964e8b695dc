#version 450
// spirv-opt --loop-fission=1 gives each store a loop of its own, so o[3] ends as y, where it should be x.
layout(local_size_x = 1) in;
layout(binding = 0) uniform Values { int x, y; };
layout(binding = 1) buffer Data { int o[8]; };

void main() {
    for (int i = 0; i < 4; i++) {
        o[i] = x;
        o[7 - 2 * i] = y;
    }
}
