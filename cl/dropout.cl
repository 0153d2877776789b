// The mask is a hash of the seed and the position, the same as on the CPU: MurmurHash3's finaliser.
// seed is [the seed, the first row of x in its batch], and a row has `row` floats.

kernel void dropout(IN x, OUT y, global const int *seed, int count, int row, float probability, int salt, int add)
{
    ELEMENTWISE(i, count);
    uint h = ((uint)i + (uint)seed[1] * row) * 0x9E3779B9u + (uint)(seed[0] ^ salt);
    h = (h ^ h >> 16) * 0x85EBCA6Bu;
    h = (h ^ h >> 13) * 0xC2B2AE35u;
    const bool kept = h >> 8 >= (uint)(probability * 16777216.0f);  // 24 bits, which a float holds exactly
    store_or_add(y + i, x[i] * (kept ? 1.0f / (1.0f - probability) : 0.0f), add);
}
