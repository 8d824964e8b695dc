StructuredBuffer<uint> values : register(t0);
RWStructuredBuffer<uint> bins : register(u1);
[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
#ifdef MENDED
    InterlockedAdd(bins[values[id.x] & 15], 1);
#else
    bins[values[id.x] & 15] += 1;  // race
#endif
}
