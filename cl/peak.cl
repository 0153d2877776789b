// Arithmetic that touches no memory, to measure the device's peak: 12 multiplications a round for each float.

kernel void spin(OUT x, int count, int rounds)
{
    ELEMENTWISE(i, count);
    const floatv factor = VECTOR(x);
    floatv values[12];  // independent sums, enough to hide the latency of a multiplication
    UNROLLED(j, 12) values[j] = (float)(i + j);
    for (int round = 0; round < rounds; round++)
        UNROLLED(j, 12) values[j] = values[j] * factor + factor;
    floatv total = 0.0f;
    UNROLLED(j, 12) total += values[j];
    if (any(total < 0.0f))  // never, but the compiler cannot know
        x[1] = 0.0f;
}
