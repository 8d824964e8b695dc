#version 450
// spirv-opt --convert-relaxed-to-half extracts a half from the array of floats, though nothing here is relaxed.
layout(local_size_x = 1) in;
layout(binding = 0) buffer Data { float x, y, o; };

float[2] both() { return float[](x, y); }

void main() {
    o = both()[1];
}
