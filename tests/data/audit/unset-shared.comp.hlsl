RWStructuredBuffer<uint> data : register(u0);
groupshared uint total;
[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint l : SV_GroupIndex) {
#ifdef MENDED
    if (l == 0) total = 0;
    GroupMemoryBarrierWithGroupSync();
#endif
    InterlockedAdd(total, data[id.x]);  // undefined
    GroupMemoryBarrierWithGroupSync();
    data[id.x] = total;
}
