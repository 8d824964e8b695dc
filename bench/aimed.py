"""Small, valid compute shaders that aim at an optimiser's folding rules and loop passes.

A check stops at its first finding, so an expression that is likely to go wrong has a shader to itself.
"""

GLSL = """#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 1) in;
layout(binding = 0) uniform In {{ {0} a, b, c; }};
layout(binding = 1) buffer Out {{ {0} o[{1}]; }};
{2}
void main() {{
    {0} x = a, y = b, z = c;
    {3}
}}
"""

ASSEMBLY = """OpCapability Shader
%glsl = OpExtInstImport "GLSL.std.450"
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main"
OpExecutionMode %main LocalSize 1 1 1
OpDecorate %Block Block
OpMemberDecorate %Block 0 Offset 0
OpDecorate %data DescriptorSet 0
OpDecorate %data Binding 0
%void = OpTypeVoid
%function = OpTypeFunction %void
%bool = OpTypeBool
%int = OpTypeInt 32 1
%uint = OpTypeInt 32 0
%float = OpTypeFloat 32
%Block = OpTypeStruct %{0}
%block_pointer = OpTypePointer StorageBuffer %Block
%pointer = OpTypePointer StorageBuffer %{0}
%data = OpVariable %block_pointer StorageBuffer
%zero = OpConstant %int 0
%one = OpConstant %int 1
%minus_seven = OpConstant %int -7
%three = OpConstant %uint 3
%large = OpConstant %uint 4294967289
%negative = OpConstant %float -7.5
%huge = OpConstant %float 3e9
%main = OpFunction %void None %function
%entry = OpLabel
%at = OpAccessChain %pointer %data %zero
%x = OpLoad %{0} %at
{1}
OpStore %at %r
OpReturn
OpFunctionEnd
"""

INTEGERS = (
    "-(x * 3); -(x + 5); -(5 - x); 7 - (x - 9); (x + 3) - (4 - y); (x - 3) + (y - 8); x * y + x * z; x * y - z * x; "
    "(x * 6) * (y * 7); (x - y) + y; (-x) * (-y); x * 8; x * 1024; 3 * (x * 5); x - x; 5 + -x; -x - 5"
)
BITS = (
    "(x | 1) & 14; (x ^ 1) & 14; (x | 14) & 6; (x + 2) & 1; (x - 8) & 7; (x + 8) & -8; (x + 4) & 4; (x << 1) & 1; "
    "(x >> 1) & (1 << 31); (x >> 4) & 255; (x ^ 5) ^ (y ^ 9); (x & 12) & (y & 6); (x | 3) | 8; x << 0; x / 1"
)
FLOATS = (
    "x / 3; -(x * 3); -(3 / x); -(x + 2); 2 / (x / 3); 4 / (3 / x); (4 / x) / 3; (x * 4) / 3; 4 / (x * 3); "
    "(x * 3) / (5 / y); (3 / x) * (y / 5); (x + 3) - (5 - y); (3 - x) + (y - 5); 3 / -x; (-x) / (-y)"
)

# The type of the inputs x, y and z, and expressions of them. The variables m, n and k hold constants that the front end
# does not fold, so that the optimiser does.
EXPRESSIONS = {
    "negate-min-over": ("int", "-(int(0x80000000) / x)"),
    "negate-over-min": ("int", "-(x / int(0x80000000))"),
    "negate-quotient": ("int", "-(x / 3); -(7 / x); -(x / -5)"),
    "two-negations": ("int", "(-x) / (-y)"),
    "negated-over-itself": ("int", "(-x) / x"),
    "over-itself": ("uint", "x / x; 0u / x; x % 1u; 0u % x; -(x / 3u)"),
    "remainder": ("int", "n % k; (n - 1) % k; n / k; m / k; m >> k; m << k; -m; bitfieldReverse(m)"),
    "negative-remainder": ("int", "n % -k"),
    "limits": ("int", "int(x < int(0x80000000)); int(x <= 0x7fffffff); int(uint(x) >= 0u); int(uint(x) > ~0u)"),
    "selects": ("int", "(x < y ? 3 : 9) / 2; 20 - (x < y ? 3 : 9); int((x < y ? 3 : -9) < 0); int(!(x <= y))"),
    "clamps": ("int", "clamp(m, k, n); clamp(m, k, max(x, k)); clamp(n, min(x, k), k); min(m, n); max(m, k)"),
    "narrow": ("int", "int8_t(m) / int8_t(k); int16_t(m) >> 1; uint8_t(m) + uint8_t(250); min(int8_t(m), int8_t(k))"),
    "packs": ("int", "pack32(i16vec2(m, n)); pack32(i8vec4(m, n, k, m)); unpack8(m).y; unpack16(m).y"),
    "packs-short": ("int", "int(pack16(u8vec2(m, n))); int(pack16(i8vec2(n, m))); int(uint16_t(int16_t(m)))"),
    "packs-long": ("int64_t", "pack64(i32vec2(m, n)); unpack32(m).y; pack64(i16vec4(m, n, k, m)); unpack16(m).z"),
    "conversions": ("float", "float(int(m)); float(uint(n)); float(int64_t(m)); float(float16_t(m) / float16_t(k))"),
    "clamped-compare": ("float", "float(clamp(x, 0, 1) < 1); float(clamp(x, 0, 1) >= 0); float(0 < clamp(x, 0, 1))"),
    "unordered": ("float", "float(!(x < y)); float(!(x == y)); float(!(x >= y)); float(!(x != y))"),
    "identities": ("float", "x * 0; 0 / x; x - x; x + 0; 0 - x; mod(0, x); mix(x, y, 0); mix(x, y, 1); x / x"),
    "oblong": ("vec2", "mat3x2(m, vec2(1, 2), k) * vec3(n, 5); vec3(n, 5) * mat2x3(vec3(m, 1), vec3(2, k))"),
    "two-zeros": ("vec2", "mat2(vec2(0), n) * k; k * mat2(m, vec2(0)); vec2(m.x, 0) * x.x; x * (k.x - 3)"),
    "cancel-sum": ("float", "(x - y) + y"),
    "cancel-product": ("float", "(y / x) * x; (x * y) / x"),
    "factor": ("float", "x * y + x * z; x * y - z * x"),
    "far-constants": ("float", "(x * 1e-30) * 1e-30"),
    "far-sum": ("float", "(x + 1e8) - 1e8"),
    "functions": ("float", "sin(k); exp(k); log2(n); pow(n, k); atan(m, k); sqrt(n); mix(m, n, k); clamp(m, k, n)"),
    "dots": ("vec4", "vec4(dot(x, vec4(0, 1, 0, 0))); vec4(dot(x, vec4(1, 1, 0, 0))); vec4(dot(m, n))"),
    "shuffles": ("vec4", "x.wzyx.yyxw; vec4(x.zw, y.xy).wzxy; vec4(mix(x, y, vec4(0, 1, 0.5, 1)).y); x.zyx.zzxy"),
    "matrices": ("vec4", "mat4(m, n, k, n.wzyx + vec4(1, 2, 3, 4)) * vec4(1, 2, 4, 8); n * mat4(m, n, k, m)"),
    "vector-quotients": ("vec4", "(x / vec4(2, 3, 4, 5)) * (y * vec4(3, 5, 7, 9))"),
    **{f"integers-{kind}": (kind, INTEGERS) for kind in ("int", "uint", "int64_t", "ivec2")},
    **{f"bits-{kind}": (kind, BITS) for kind in ("int", "uint", "uint64_t", "ivec2")},
    **{f"floats-{kind}": (kind, FLOATS) for kind in ("float", "double")},
}

# Statements on the ints x, y and z, which write o[0] to o[7].
STATEMENTS = {
    "unroll-steps": "[[unroll]] for (int i = 7; i > 0; i -= 3) o[i] = x; "
    "[[unroll]] for (int i = 0; i <= 6; i += 3) o[i] = y;",
    "unroll-unsigned": "[[unroll]] for (uint i = 3u; i < 8u; i--) o[i] = x;",
    "unroll-high": "[[unroll]] for (uint i = 0x7ffffffeu; i < 0x80000002u; i++) o[i & 7u] = x;",
    "unroll-across-zero": "[[unroll]] for (uint i = 0xfffffffcu; i > 2u; i += 2u) o[i & 7u] = x;",
    "unroll-at-most": "[[unroll]] for (int i = 6; i >= 0; i -= 2) o[i] = x;",
    "unroll-exit-first": "[[unroll]] for (int i = 0; i < 3; ) { i++; o[i] = x; }",
    "unroll-reversed": "[[unroll]] for (int i = 0; 4 > i; i++) o[i] = x;",
    "unroll-break": "[[unroll]] for (int i = 0; ; i++) { if (i >= 4) break; o[i] = x; }",
    "unroll-do": "int i = 0; [[unroll]] do { o[i] = x; i++; } while (i < 4);",
    "unroll-subtract": "[[unroll]] for (int i = 1; i > 0; i = 0 - i) o[i] += x;",
    "unroll-mirror": "[[unroll]] for (int i = 5; i > 0; i = 1 - i) o[i] += x;",
    "unroll-swap": "[[unroll]] for (int i = 0; i < 3; i++) { int t = x; x = y; y = t; } o[0] = x; o[1] = y;",
    "unroll-last": "int i; [[unroll]] for (i = 0; i < 5; i += 2) x += i; o[0] = x; o[1] = i;",
    "unroll-nested": "[[unroll]] for (int i = 0; i < 3; i++) [[unroll]] for (int j = i; j < 3; j++) o[i + j] += x;",
    "unroll-condition": "[[unroll]] for (int i = 0; o[7]++, i < 3; i++) o[i] = x;",
    "peel-first": "for (int i = 0; i < 8; i++) { if (i < 2) o[i] = x; else o[i] = y; }",
    "peel-last": "for (int i = 0; i < 8; i++) { if (i > 5) x += y; o[i] = x; }",
    "peel-equal": "for (int i = 1; i < 8; i += 2) { if (i == 1) x += y; if (7 <= i) x *= 3; o[i] = x; }",
    "peel-unsigned": "for (uint i = 0u; i < 8u; i++) { if (i - 2u < 4u) o[i] = x; else o[i] = y; }",
    "fuse-ahead": "for (int i = 0; i < 7; i++) o[i] = x + i; for (int i = 0; i < 7; i++) o[i] += o[i + 1];",
    "fuse-total": "for (int i = 0; i < 8; i++) x += i; for (int i = 0; i < 8; i++) o[i] = x;",
    "fuse-local": "int t[8]; for (int i = 0; i < 8; i++) t[i] = x + i; for (int i = 0; i < 8; i++) o[i] = t[7 - i];",
    "fuse-arrays": "int s[9], t[8]; s[8] = z; for (int i = 0; i < 8; i++) s[i] = x + i; "
    "for (int i = 0; i < 8; i++) t[i] = s[i] * y; o = t;",
    "fuse-next": "int s[9], t[8]; s = int[](z, z, z, z, z, z, z, z, z); for (int i = 0; i < 8; i++) s[i] = x; "
    "for (int i = 0; i < 8; i++) t[i] = s[i + 1]; o = t;",
    "fuse-buffer": "for (int i = 0; i < 4; i++) o[i] = x; for (int i = 0; i < 4; i++) o[i + 4] = o[3 - i];",
    "split": "int t[8] = o; for (int i = 0; i < 7; i++) { t[i + 1] = o[i] + 1; o[i + 1] = t[i]; } o[0] = t[7];",
    "split-apart": "for (int i = 0; i < 4; i++) { o[i] = a; o[7 - 2 * i] = b; }",
    "hoist-load": "for (int i = 0; i < (x & 7); i++) { o[i] = o[3] + y * z; }",
    "hoist-divide": "for (int i = 0; i < (x & 7); i++) { if (y > 0) o[i] = z / y; }",
    "unswitch": "for (int i = 0; i < 8; i++) { if (x > 0) o[i] = y; else if (y > i) break; z += i; } o[0] = z;",
    "unswitch-uniform": "for (int i = 0; i < 8; i++) { if (x > 0) o[i] = y; else z += i; } o[0] = z;",
    "unswitch-switch": "for (int i = 0; i < 8; i++) { switch (x) { case 0: y++; case 1: z += y; break; default: z--; } "
    "o[i] = z; }",
    "fall-through": "switch (x & 3) { case 0: y++; case 1: y *= 3; break; case 2: return; default: y = z; } o[0] = y;",
    "constant-switch": "int k = 1; switch (k) { case 0: y++; case 1: if (x > 0) break; y *= 3; default: y--; } "
    "o[0] = y;",
    "returns": "for (int i = 0; i < 8; i++) { for (int j = 0; j < i; j++) if (o[j] > x) return; o[i] = y; }",
    "copy-then-store": "int t[8] = o; o[x & 7] = y; o[0] = t[z & 7];",
    "copy-local": "int s[2] = int[](x, y); int t[2] = s; s[z & 1] = 5; o[0] = t[y & 1]; o[1] = s[0];",
    "copy-twice": "int s[2]; s = int[](x, y); int t[2] = s; s = int[](z, z); o[0] = t[y & 1]; o[1] = s[x & 1];",
    "copy-in-loop": "int s[2], t[2]; for (int i = 0; i < 2; i++) { s = int[](x + i, y); if (i == 0) t = s; "
    "o[i] = t[z & 1]; }",
    "load-then-store": "int t[8] = o; o[2] = y; o[0] = t[2];",
    "inserts": "ivec4 v = ivec4(x); v.y = y; if (z > 0) v.zw = v.yx; v[z & 3] = 9; o[0] = v.y; o[1] = v.z;",
    "propagate": "int k = 1; for (int i = 0; i < (x & 7); i++) { if (k != 1) y = 0; k = 2 - k + i / 3; } o[0] = y;",
    "specialised": "o[0] = M / K; o[1] = M >> K; o[2] = int(uint(M) >> K); o[3] = int(uint(M) / uint(K)); o[4] = -M;",
    "specialised-compare": "o[0] = M < K ? 1 : 2; o[1] = uint(M) < uint(K) ? 1 : 2; o[2] = ivec2(M, K).yx.x; "
    "o[3] = ~M;",
    "calls": "o[0] = bump(x, x); o[1] = x; for (int i = 0; bump(y, i) < 5 && i < 6; i++) o[i + 2] = y;",
}
GLOBALS = """layout(constant_id = 0) const int M = -7;
layout(constant_id = 1) const int K = 3;
int bump(inout int p, int q) { p++; if (q > 3) return q; p *= 2; return q + 1; }"""

# SPIR-V takes the sign of an operand from the instruction, and not from its type. GLSL cannot mix the two.
INSTRUCTIONS = {
    "umin-of-int": ("int", "%r = OpExtInst %int %glsl UMin %minus_seven %one"),
    "smax-of-uint": ("uint", "%r = OpExtInst %uint %glsl SMax %large %three"),
    "sclamp-of-uint": ("uint", "%r = OpExtInst %uint %glsl SClamp %three %large %three"),
    "u-to-f-of-int": ("float", "%r = OpConvertUToF %float %minus_seven"),
    "s-to-f-of-uint": ("float", "%r = OpConvertSToF %float %large"),
    "f-to-s-as-uint": ("uint", "%r = OpConvertFToS %uint %negative"),
    "f-to-u": ("uint", "%r = OpConvertFToU %uint %huge"),
    "sdiv-of-uint": ("uint", "%r = OpSDiv %uint %large %three"),
    "shift-of-uint": ("uint", "%r = OpShiftRightArithmetic %uint %large %one"),
    "compare-of-int": ("int", "%c = OpULessThan %bool %minus_seven %one\n%r = OpSelect %int %c %x %one"),
    "mixed-sum": ("uint", "%s = OpIAdd %int %x %minus_seven\n%r = OpIAdd %uint %s %three"),
    "quantize": ("float", "%r = OpQuantizeToF16 %float %huge"),
}


def write_all(folder):
    """Write every shader into the folder, and return their paths."""
    sources = {}
    for name, (kind, text) in EXPRESSIONS.items():
        expressions = text.split("; ")
        lines = [f"{kind} m = {kind}(-7), n = {kind}(6), k = {kind}(3);"]
        lines += [f"o[{index}] = {expression};" for index, expression in enumerate(expressions)]
        sources[f"{name}.comp"] = GLSL.format(kind, len(expressions), "", "\n    ".join(lines))
    for name, text in STATEMENTS.items():
        declared = GLOBALS if name.startswith(("specialised", "calls")) else ""
        sources[f"{name}.comp"] = GLSL.format("int", 8, declared, text)
    for name, (kind, text) in INSTRUCTIONS.items():
        sources[f"{name}.spvasm"] = ASSEMBLY.format(kind, text)
    for name, source in sources.items():
        (folder / name).write_text(source)
    return [folder / name for name in sources]
