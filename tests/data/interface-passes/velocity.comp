#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0, rg16f) uniform readonly image2D velocity;
layout(binding = 1, rgba16f) uniform writeonly image2D shown;
layout(binding = 2, r8) uniform writeonly image2D speed;

void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    vec4 texel = imageLoad(velocity, at);
    imageStore(shown, at, texel * 0.5);
    imageStore(speed, at, vec4(abs(texel.x) + abs(texel.y)));
}
