StructuredBuffer<uint> values : register(t0);
RWStructuredBuffer<uint> sums : register(u1);
[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint sum = WaveActiveSum(values[id.x]);  // subgroup
#ifdef MENDED
    if (WaveIsFirstLane()) InterlockedAdd(sums[id.x / 64], sum);
#else
    if (id.x % 32 == 0) InterlockedAdd(sums[id.x / 64], sum);
#endif
}
