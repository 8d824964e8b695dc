#version 310 es
precision mediump float;
layout(set = 0, binding = 0) uniform Material { float smoothness; float metallic; vec3 lightDir; vec3 albedo; } m;
layout(location = 0) in vec3 normal;
layout(location = 1) in vec3 viewDir;
layout(location = 0) out vec4 colour;
void main() {
    vec3 n = normalize(normal), h = normalize(normalize(viewDir) + m.lightDir);
    float highlight = pow(max(dot(n, h), 0.0), 1.0 + 127.0 * m.smoothness);
    vec3 diffuse = m.albedo * (1.0 - m.metallic) * floor(max(dot(n, m.lightDir), 0.0) * 4.0) / 4.0;
    colour = vec4(diffuse + mix(vec3(0.04), m.albedo, m.metallic) * highlight, 1.0);
}
