#version 450
#extension GL_EXT_control_flow_attributes : require
// spirv-opt --loop-unroll leaves out the last test of the condition, and with it the fourth increment.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, y, o[8]; };

void main() {
    [[unroll]] for (int i = 0; o[7]++, i < 3; i++) o[i] = x;
}
