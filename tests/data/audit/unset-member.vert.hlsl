struct Out { float4 position : SV_POSITION; float3 tint : COLOR0; };
cbuffer Frame : register(b0) { float4x4 viewProj; };
Out main(float3 position : POSITION, float2 tint : COLOR0) {
    Out o;
    o.position = mul(viewProj, float4(position, 1));
    o.tint.xy = tint;
#ifdef MENDED
    o.tint.z = 0;
#endif
    return o;  // undefined
}
