// Local response normalisation across the channels of x[pixels][channels], as Darknet computes it.

typedef struct { int size; float alpha, beta, kappa; } Lrn;

kernel void lrn(IN x, IN values, OUT y, int count, int channels, Lrn f, int add)
{
    const int size = f.size;
    ELEMENTWISE(i, count);
    const int c = i % channels;
    x += i - c;
    // Darknet's running sum never adds channel size / 2, though it later subtracts it.
    float total = size / 2 < channels ? -x[size / 2] * x[size / 2] : 0.0f;
    for (int j = max(0, c - (size - 1) / 2); j <= min(channels - 1, c + size / 2); j++)
        total += x[j] * x[j];
    store_or_add(y + i, values[i] * exp(-f.beta * log(f.kappa + f.alpha * total)), add);
}
