#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) buffer C { float c[]; };
layout(push_constant) uniform P { uint width; uint tiles; } p;
shared float tile[8][8];
void main() {
    uvec2 l = gl_LocalInvocationID.xy, g = gl_GlobalInvocationID.xy;
    float sum = 0.0;
    for (uint t = 0; t < p.tiles; t++) {
        tile[l.y][l.x] = a[g.y * p.tiles * 8 + t * 8 + l.x];  // race
        barrier();
        for (uint k = 0; k < 8; k++) sum += tile[l.y][k];
#ifdef MENDED
        barrier();
#endif
    }
    if (g.x < p.width) c[g.y * p.width + g.x] = sum;
}
