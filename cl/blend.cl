// The weights of a weighted shortcut. A work-item takes one column of weights[sources][width].

// A share is numerator / denominator: a ReLU or an exponential of one weight, over the sum of those.
static float numerator(IN weights, int i, int sources, int width, int kind)
{
    float largest = weights[0];
    for (int j = 1; j < sources; j++)
        largest = fmax(largest, weights[j * width]);
    return kind == BLEND_RELU ? fmax(weights[i * width], 0.0f) : exp(weights[i * width] - largest);
}

static float denominator(IN weights, int sources, int width, int kind)
{
    float total = BLEND_EPSILON;
    for (int i = 0; i < sources; i++)
        total += numerator(weights, i, sources, width, kind);
    return total;
}

kernel void blend(IN weights, OUT shares, int sources, int width, int kind)
{
    ELEMENTWISE(c, width);
    const float total = denominator(weights + c, sources, width, kind);
    for (int i = 0, at = c; i < sources; i++, at += width)
        shares[at] = kind == BLEND_NONE ? weights[at] : numerator(weights + c, i, sources, width, kind) / total;
}

kernel void blend_backward(IN weights, IN shares, IN share_deltas, OUT updates, int sources, int width, int kind)
{
    ELEMENTWISE(c, width);
    const float total = denominator(weights + c, sources, width, kind);
    float common = 0.0f;
    for (int at = c; at < sources * width; at += width)
        common += share_deltas[at] * shares[at];
    for (int i = 0, at = c; i < sources; i++, at += width) {
        const float slope = kind == BLEND_RELU ? weights[at] > 0.0f : numerator(weights + c, i, sources, width, kind);
        updates[at] += kind == BLEND_NONE ? share_deltas[at] : slope * (share_deltas[at] - common) / total;
    }
}
