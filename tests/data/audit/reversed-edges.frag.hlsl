cbuffer Dot : register(b0) { float radius; };
float4 main(float2 uv : TEXCOORD0) : SV_TARGET {
#ifdef MENDED
    return 1 - smoothstep(radius - 0.4, radius, length(uv));
#else
    return smoothstep(radius, radius - 0.4, length(uv));  // undefined
#endif
}
