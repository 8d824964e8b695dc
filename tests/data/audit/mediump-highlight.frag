#version 310 es
precision mediump float;
layout(set = 0, binding = 0) uniform Material { float roughnessFactor; vec3 lightDir; } m;
layout(location = 0) in vec3 normal;
layout(location = 1) in vec3 viewDir;
layout(location = 0) out vec4 colour;
void main() {
    vec3 n = normalize(normal), h = normalize(normalize(viewDir) + m.lightDir);
    float a = m.roughnessFactor * m.roughnessFactor;
#ifdef MENDED
    vec3 across = cross(n, h);
    float along = max(dot(n, h), 0.0) * a;
    float k = a / max(dot(across, across) + along * along, 1e-4);
    float D = dot(n, h) > 0.0 ? min(k * k / 3.14159, 6e4) : 0.0;
#else
    float NoH = clamp(dot(n, h), 0.0, 1.0);
    float d = NoH * NoH * (a * a - 1.0) + 1.0;
    float D = a * a / (3.14159 * d * d);  // precision
#endif
    colour = vec4(vec3(D / (1.0 + D)), 1.0);
}
