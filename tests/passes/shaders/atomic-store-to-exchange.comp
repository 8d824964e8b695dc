#version 450
#extension GL_KHR_memory_scope_semantics : require
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { uint u[8]; };
layout(binding = 1) buffer Out { uint result[8]; };
shared uint cells[8];
void main() {
    uint i = gl_LocalInvocationIndex;
    atomicStore(cells[i], 3u, gl_ScopeWorkgroup, 0, 0);
    barrier();
    uint first = cells[i];
    atomicStore(cells[i], u[i], gl_ScopeWorkgroup, 0, 0);
    barrier();
    atomicStore(result[i], cells[i ^ 1u] + first, gl_ScopeDevice, 0, 0);
}
