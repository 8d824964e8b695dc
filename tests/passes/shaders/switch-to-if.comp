#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { int key[8]; int x[8]; };
layout(binding = 1) writeonly buffer Out { int result[8]; };
int early(int k) {
    switch (k & 3) {
    case 0: return 5;
    case 1: k *= 3; break;
    default: return 7;
    }
    return k;
}
void main() {
    uint i = gl_LocalInvocationIndex;
    int sum = early(x[i]);
    switch (key[i]) {
    case -1: sum += 1;
    default: sum *= 3;
    case 2: case 7331: if (x[i] > 0) break; sum += 5;
    case 3: sum ^= 64; break;
    case 4: break;
    case 5: switch (x[i] & 1) { case 0: sum += 9; } sum -= 100;
    }
    for (int n = 0; n < 4; n++) {
        switch ((key[i] + n) & 3) {
        case 0: continue;
        case 1: sum += n;
        case 2: sum *= 5;
        }
        sum += 11;
    }
    result[i] = sum;
}
