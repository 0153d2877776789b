// Local response normalisation, as Darknet computes it.

kernel void lrn(IN x, IN values, OUT y, int count, int channels, int size, float alpha, float beta, float kappa, int add)
{
    EACH(i, count);
    const int c = i % channels;
    x += i - c;
    float total = size / 2 < channels ? -x[size / 2] * x[size / 2] : 0.0f;  // its running sum starts one channel short
    for (int j = max(0, c - (size - 1) / 2); j <= min(channels - 1, c + size / 2); j++)
        total += x[j] * x[j];
    put(y + i, values[i] * exp(-beta * log(kappa + alpha * total)), add);
}
