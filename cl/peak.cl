// Arithmetic that touches no memory, to measure the device's peak: 12 multiplications a round for each float.

kernel void spin(OUT x, int count, int rounds)
{
    EACH(i, count);
    const Real factor = AT(x);
    Real values[12], total = 0.0f;
    FOR(j, 12) values[j] = (float)(i + j);
    for (int round = 0; round < rounds; round++)
        FOR(j, 12) values[j] = values[j] * factor + factor;
    FOR(j, 12) total += values[j];
    if (any(total < 0.0f))  // never, but the compiler cannot know
        x[1] = 0.0f;
}
