RWStructuredBuffer<float> scratch : register(u0);
RWStructuredBuffer<float> result : register(u1);
[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    scratch[id.x] = id.x * 0.5;  // race
#ifdef MENDED
    DeviceMemoryBarrierWithGroupSync();
#else
    GroupMemoryBarrierWithGroupSync();
#endif
    result[id.x] = scratch[id.x ^ 1];
}
