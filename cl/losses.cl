// Softmax and the losses on x[rows][size]. A reduction group takes one row, or one group of a row.

kernel void softmax(
    OUT x, global const int *starts, int rows, int size, int groups, float temperature, int reducers)
{
    REDUCTION(i, rows * groups);
    const int group = i % groups;
    const int count = starts[group + 1] - starts[group];
    x += i / groups * size + starts[group];
    float largest = -INFINITY;
    FOR_OWN_TERMS(j, count) largest = fmax(largest, x[j]);
    largest = REDUCE_MAX(largest);
    float total = 0.0f;
    FOR_OWN_TERMS(j, count) {
        x[j] = exp((x[j] - largest) / temperature);
        total += x[j];
    }
    total = REDUCE_SUM(total);
    FOR_OWN_TERMS(j, count) x[j] /= total;
}

kernel void loss(IN x, IN truth, OUT delta, OUT cost, int rows, int size, int kind, int reducers)
{
    REDUCTION(row, rows);
    float total = 0.0f;
    FOR_OWN_TERMS(j, size) {
        const int i = row * size + j;
        float d = truth[i] - x[i];
        if (truth[i] == MASKED_TRUTH && (kind == LOSS_MASKED || kind == LOSS_CROSS_ENTROPY)) {
            d = 0.0f;
        } else if (kind == LOSS_CROSS_ENTROPY) {
            if (truth[i] != 0.0f)  // a probability that underflowed is no infinite loss
                total -= truth[i] * log(x[i] < 1e-37f ? 1e-37f : x[i]);
        } else if (kind == LOSS_LOGISTIC) {
            total += fmax(x[i], 0.0f) - x[i] * truth[i] + log1p(exp(-fabs(x[i])));
            d = truth[i] - logistic(x[i]);
        } else if (kind == LOSS_HINGE || kind == LOSS_SQUARED_HINGE) {
            const float side = truth[i] > 0.5f ? 1.0f : -1.0f;
            const float gap = side * x[i] >= 1.0f ? 0.0f : 1.0f - side * x[i];
            total += kind == LOSS_HINGE ? gap : gap * gap;
            d = side * (kind == LOSS_HINGE ? gap > 0.0f : 2.0f * gap);
        } else if (kind == LOSS_SMOOTH && fabs(d) > 1.0f) {
            total += 2.0f * fabs(d) - 1.0f;
            d = sign(d);
        } else {
            total += d * d;
        }
        delta[i] = d;
    }
    total = REDUCE_SUM(total);
    if (stores)
        cost[row] = total;
}
