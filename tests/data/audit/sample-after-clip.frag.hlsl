Texture2D albedo : register(t0);
Texture2D detail : register(t1);
SamplerState linearWrap : register(s2);
float4 main(float2 uv : TEXCOORD0) : SV_TARGET {
    float4 base = albedo.Sample(linearWrap, uv);
#ifdef MENDED
    base.rgb *= detail.Sample(linearWrap, uv * 4).rgb;
    clip(base.a - 0.1);
#else
    clip(base.a - 0.1);
    base.rgb *= detail.Sample(linearWrap, uv * 4).rgb;  // derivative
#endif
    return base;
}
