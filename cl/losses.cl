// Softmax and the losses.

kernel void softmax(OUT x, global const int *starts, int rows, int size, int groups, float temperature)
{
    EACH(i, rows * groups);
    const int group = i % groups, count = starts[group + 1] - starts[group];
    x += i / groups * size + starts[group];
    float largest = x[0], total = 0.0f;
    for (int j = 1; j < count; j++)
        largest = fmax(largest, x[j]);
    for (int j = 0; j < count; j++)
        total += x[j] = exp((x[j] - largest) / temperature);
    for (int j = 0; j < count; j++)
        x[j] /= total;
}

// Each row is shared among `parts` work-items, which leave partial[parts][rows].
kernel void loss(IN x, IN truth, OUT delta, OUT partial, int rows, int size, int parts, int kind)
{
    EACH(item, rows * parts);
    const int row = item / parts, part = item % parts;
    float total = 0.0f;
    for (int i = row * size + part; i < (row + 1) * size; i += parts) {
        float d = truth[i] - x[i];
        if (truth[i] == MASKED_TRUTH && (kind == LOSS_MASKED || kind == LOSS_CROSS_ENTROPY)) {
            d = 0.0f;
        } else if (kind == LOSS_CROSS_ENTROPY) {
            if (truth[i] != 0.0f)  // a probability that underflowed is no infinite loss
                total -= truth[i] * log(x[i] < 1e-37f ? 1e-37f : x[i]);
        } else if (kind == LOSS_SMOOTH && fabs(d) > 1.0f) {
            total += 2.0f * fabs(d) - 1.0f;
            d = sign(d);
        } else {
            total += d * d;
        }
        delta[i] = d;
    }
    partial[part * rows + row] = total;
}
