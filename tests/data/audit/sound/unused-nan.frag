#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out float o;
void main() {
    float d = uv.x - 0.5, root = sqrt(d), spare;
    if (uv.y > 0.5) spare = uv.y;
    o = (d > 0.0 ? root : 0.0) + (uv.y > 0.5 ? spare : 0.0);
}
