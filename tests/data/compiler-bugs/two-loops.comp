#version 450
#extension GL_EXT_control_flow_attributes : require
// spirv-opt --loop-unroll-partial=2 makes an invalid module of this: an OpPhi lacks one of its predecessors.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { int x, y, o[8]; };

void main() {
    [[unroll]] for (int i = 7; i > 0; i -= 3) o[i] = x;
    [[unroll]] for (int i = 0; i <= 6; i += 3) o[i] = y;
}
