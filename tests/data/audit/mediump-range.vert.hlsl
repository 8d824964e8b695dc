#ifdef MENDED
#define real3 float3
#else
#define real3 min16float3
#endif
float4 main(float3 position : POSITION) : SV_POSITION {
    real3 millimetres = position * 1000.0;
    real3 squares = millimetres * millimetres;  // precision
    return float4(sqrt(float3(squares)) / 2000.0, 1);
}
