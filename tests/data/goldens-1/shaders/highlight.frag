// A faint highlight is no zero, but the default epsilon takes it for one, and the pixel loses its rim light.
#version 450
layout(location = 0) in vec3 normal;
layout(location = 0) out vec4 color;
layout(std140, binding = 0) uniform Light { vec3 direction; vec3 tint; } light;

void main() {
    float facing = max(dot(normalize(normal), normalize(light.direction)), 0.0);
    float shine = pow(facing, 24.0);
    vec3 lit = light.tint * facing;
    if (shine != 0.0) {
        lit += vec3(0.125 + shine);
    }
    color = vec4(lit, 1.0);
}
