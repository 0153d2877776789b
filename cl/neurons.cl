// Bias, activation and batch norm.
//
// In a sum over pixels, work-item i takes every `parts`-th pixel of channel i % channels. Neighbouring work-items
// so read neighbouring floats, however few the channels. They leave partial[parts][2][channels].

kernel void activate(IN x, NEURONS, OUT y, int count, int channels)
{
    EACH(i, count);
    const int c = i % channels;
    y[i] = NEURON(x[i], c).x;
}

kernel void shortcut(IN x, int activation, OUT y, int count)
{
    EACH(i, count);
    y[i] = curve(y[i] + x[i], activation).x;
}

void leave(OUT partial, int i, int channels, float first, float second)
{
    partial[2 * i - i % channels] = first;
    partial[2 * i - i % channels + channels] = second;
}

kernel void activate_backward(IN x, NEURONS, OUT delta, OUT partial, int count, int channels, int parts)
{
    EACH(i, parts * channels);
    const int c = i % channels;
    float sum = 0.0f, products = 0.0f;
    for (uint at = i; at < count; at += parts * channels) {
        const float d = delta[at] * NEURON(x[at], c).y;
        delta[at] = d;
        sum += d;
        products += d * (x[at] - mean[c]);
    }
    leave(partial, i, channels, sum, products);
}

// Sums of x - centre and of its square.
kernel void deviations(IN x, IN centre, OUT partial, int count, int channels, int parts)
{
    EACH(i, parts * channels);
    const float middle = centre[i % channels];
    float sum = 0.0f, squares = 0.0f;
    for (uint at = i; at < count; at += parts * channels) {
        const float d = x[at] - middle;
        sum += d;
        squares += d * d;
    }
    leave(partial, i, channels, sum, squares);
}

kernel void moments(IN sums, IN centre, OUT mean, OUT variance, int pixels, int channels)
{
    EACH(c, channels);
    variance[c] = sums[channels + c] / pixels;
    mean[c] = centre[c] + sums[c] / pixels;
}

kernel void batchnorm_gain(IN scales, IN variance, OUT gain, int channels)
{
    EACH(c, channels);
    gain[c] = scales[c] / sqrt(variance[c] + BATCHNORM_EPSILON);
}

kernel void batchnorm_roll(IN fresh, IN rate, OUT rolling, int channels, float scale)
{
    EACH(c, channels);
    rolling[c] = (1.0f - rate[0]) * rolling[c] + rate[0] * scale * fresh[c];
}

kernel void batchnorm_backward(
    IN x, NEURONS, IN variance, IN sums, OUT delta, OUT scale_updates, int learns, int pixels, int channels)
{
    EACH(i, pixels * channels);
    const int c = i % channels;
    const float spread = variance[c] + BATCHNORM_EPSILON, products = sums[channels + c];
    delta[i] = gain[c] * (delta[i] - (sums[c] + (x[i] - mean[c]) * products / spread) / pixels);
    if (learns && i < channels)
        scale_updates[c] += products / sqrt(spread);
}
