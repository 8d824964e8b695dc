#ifdef MENDED
#define real float
#else
#define real min16float
#endif
float4 main(float3 position : POSITION) : SV_POSITION {
    real height = position.y + 900.0;
    return float4(position.x, height - 900.0, 0, 1);  // precision
}
