// Interfaces, a generic, an integer matrix, a switch, shared memory and a call with an inout parameter.
struct Item { int3 weights; uint kind; int2x2 turn; }

[[vk::binding(0)]] StructuredBuffer<Item> items;
[[vk::binding(1)]] RWStructuredBuffer<int> sums;
[[vk::binding(2)]] RWByteAddressBuffer raw;
groupshared int seen[64];

interface IStep { int apply(int x); }
struct Twice : IStep { int apply(int x) { return 2 * x; } }
struct Plus : IStep { int amount; int apply(int x) { return x + amount; } }

void repeat<T : IStep>(T step, uint times, inout int x)
{
    for (uint n = 0; n < times; n++)
    {
        if (x > 500) return;
        x = step.apply(x);
    }
}

[shader("compute")]
[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint own : SV_GroupIndex)
{
    Item item = items[id.x];
    int x = item.weights[own % 3] + item.turn[0][1] - 3 * item.turn[1][0];
    Plus plus = { item.weights.y };
    switch (item.kind % 4)
    {
    case 0: repeat(Twice(), own % 5, x); break;
    case 1:
    case 2: repeat(plus, own % 7, x); break;
    default: x = -x; break;
    }
    seen[own] = x;
    GroupMemoryBarrierWithGroupSync();
    sums[id.x] = seen[63 - own];
    uint count, stride;
    items.GetDimensions(count, stride);
    raw.Store2(8 * id.x, uint2(count, raw.Load(8 * id.x + 4) + 1));
}
