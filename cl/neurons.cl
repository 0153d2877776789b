// Bias, activation and batch norm.
//
// In a sum over pixels, a work-item takes every `parts`-th pixel of its channels. Neighbouring work-items so read
// neighbouring floats, however few the channels. They leave partial[parts][2][channels].

kernel void activate(IN x, NEURONS, OUT y, int count, int channels)
{
    EACH(i, count);
    AT(y + i) = FIRE(AT(x + i), i % channels);
}

static void leave_pair(OUT partial, int i, int channels, Real first, Real second)
{
    AT(partial + 2 * i - i % channels) = first;
    AT(partial + 2 * i - i % channels + channels) = second;
}

kernel void activate_backward(IN x, NEURONS, OUT delta, OUT partial, int count, int channels, int parts)
{
    EACH(i, parts * channels);
    const Real middle = AT(mean + i % channels), scale = AT(gain + i % channels), shift = AT(bias + i % channels);
    Real sum = 0.0f, products = 0.0f;
    for (uint at = i; at < count; at += parts * channels) {
        const Real centred = AT(x + at) - middle, net = centred * scale + shift;
        const Real d = AT(delta + at) * (CURVE ? curve(net, CURVE) : ramp(net, activation)).slope;
        AT(delta + at) = d;
        sum += d;
        products += d * centred;
    }
    leave_pair(partial, i, channels, sum, products);
}

// Each part's mean, and its squared distances from that. It measures from its first pixel, which is near the others.
kernel void part_moments(IN x, OUT partial, int count, int channels, int parts)
{
    EACH(i, parts * channels);
    const Real origin = AT(x + i);
    Real sum = 0.0f, squares = 0.0f;
    float seen = 0.0f;
    for (uint at = i; at < count; at += parts * channels, seen++) {
        const Real d = AT(x + at) - origin;
        sum += d;
        squares += d * d;
    }
    leave_pair(partial, i, channels, origin + sum / seen, fmax(squares - sum * sum / seen, 0.0f));
}

kernel void moments(IN partial, OUT mean, OUT variance, int pixels, int channels, int parts, int members)
{
    TEAM(c, channels);
    #define PART_MEAN AT(partial + 2 * part * channels + c)
    #define PART_PIXELS (float)((pixels - part - 1) / parts + 1)
    const Real origin = AT(partial + c);
    Real sum = 0.0f, squares = 0.0f;
    SHARE(part, parts) sum += PART_PIXELS * (PART_MEAN - origin);
    const Real middle = origin + TEAM_SUM(sum) / (float)pixels;
    SHARE(part, parts)
        squares += AT(partial + (2 * part + 1) * channels + c) + PART_PIXELS * (PART_MEAN - middle) * (PART_MEAN - middle);
    squares = TEAM_SUM(squares);
    if (leader) {
        AT(mean + c) = middle;
        AT(variance + c) = squares / (float)pixels;
    }
}

kernel void batchnorm_gain(IN scales, IN variance, OUT gain, int channels)
{
    EACH(c, channels);
    AT(gain + c) = AT(scales + c) / sqrt(AT(variance + c) + BATCHNORM_EPSILON);
}

kernel void batchnorm_roll(IN fresh, IN rate, OUT rolling, int channels, float scale)
{
    EACH(c, channels);
    AT(rolling + c) = (1.0f - rate[0]) * AT(rolling + c) + rate[0] * scale * AT(fresh + c);
}

kernel void batchnorm_backward(
    IN x, NEURONS, IN variance, IN sums, OUT delta, OUT scale_updates, int learns, int pixels, int channels)
{
    EACH(i, pixels * channels);
    const int c = i % channels;
    const Real spread = AT(variance + c) + BATCHNORM_EPSILON, products = AT(sums + channels + c);
    const Real common = AT(sums + c) + (AT(x + i) - AT(mean + c)) * products / spread;
    AT(delta + i) = AT(gain + c) * (AT(delta + i) - common / (float)pixels);
    if (learns && i < channels)
        AT(scale_updates + c) += products / sqrt(spread);
}
