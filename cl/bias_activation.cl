// Bias, activation and batch norm, on arrays of [pixels][channels]. An array that comes with `Channels` may be part of
// a wider one, as a route's inputs and their deltas are.
//
// A sum over the pixels has two stages, and needs no atomics. In the first, a work-item takes every `parts`-th pixel of
// one vector of channels, so that neighbouring work-items read neighbouring floats however few the channels are. It
// leaves two sums in partial[parts][2][channels]. In the second, a reduction group adds up the parts.

#define PARTIAL(part, which) VECTOR(partial + (2 * (part) + (which)) * channels + c)

kernel void activate(
    IN x, Channels x_at, BIAS_ACTIVATION_PARAMETERS, OUT y, Channels y_at, int pixels, int channels)
{
    ELEMENTWISE(i, pixels * channels);
    const int pixel = i / channels;
    const int c = i - pixel * channels;
    VECTOR(y + channel_at(y_at, pixel, c)) = BIAS_ACTIVATE(VECTOR(x + channel_at(x_at, pixel, c)), c);
}

// `activate`, and then apply_rules of epilogue.cl.
kernel void activate_channels(IN x, BIAS_ACTIVATION_PARAMETERS, IN rules, OUT y, int pixels, int channels)
{
    ELEMENTWISE(i, pixels * channels);
    const int c = i % channels;
    const floatv value = VECTOR(x + i);
    VECTOR(y + i) = apply_rules(value, BIAS_ACTIVATE(value, c), rules + c, channels);
}

// delta *= the slope. The two sums are of delta and of delta * (x - mean).
kernel void activate_backward(
    IN x, Channels x_at, BIAS_ACTIVATION_PARAMETERS, OUT delta, Channels delta_at, OUT partial, int pixels,
    int channels, int parts)
{
    ELEMENTWISE(i, parts * channels);
    const int part = i / channels;
    const int c = i - part * channels;
    const floatv own_mean = VECTOR(mean + c);
    const floatv own_gain = VECTOR(gain + c);
    const floatv own_bias = VECTOR(bias + c);
    floatv sum = 0.0f;
    floatv products = 0.0f;
    for (uint pixel = part; pixel < pixels; pixel += parts) {
        const floatv centred = VECTOR(x + channel_at(x_at, pixel, c)) - own_mean;
        OUT own_delta = delta + channel_at(delta_at, pixel, c);
        const floatv d = VECTOR(own_delta) * ACTIVATED(centred * own_gain + own_bias).slope;
        VECTOR(own_delta) = d;
        sum += d;
        products += d * centred;
    }
    PARTIAL(part, 0) = sum;
    PARTIAL(part, 1) = products;
}

static void roll(OUT rolling, floatv batch, float rate, float scale)
{
    VECTOR(rolling) = (1.0f - rate) * VECTOR(rolling) + rate * scale * batch;
}

// The second stage of activate_backward. It takes on the layer's other work for each channel, which is too little for
// launches of its own: adding to the biases' delta, and rolling batch norm's statistics.
kernel void delta_sums(
    IN partial, OUT sums, int channels, int parts, int has_biases, OUT bias_updates, int rolls, IN rate, IN mean,
    OUT rolling_mean, IN variance, OUT rolling_variance, float unbias, int reducers)
{
    REDUCTION(c, channels);
    floatv sum = 0.0f;
    floatv products = 0.0f;
    FOR_OWN_TERMS(part, parts) {
        sum += PARTIAL(part, 0);
        products += PARTIAL(part, 1);
    }
    sum = REDUCE_SUM(sum);
    products = REDUCE_SUM(products);
    if (stores) {
        VECTOR(sums + c) = sum;
        VECTOR(sums + channels + c) = products;
        if (has_biases)
            VECTOR(bias_updates + c) += sum;
        if (rolls) {
            roll(rolling_mean + c, VECTOR(mean + c), rate[0], 1.0f);
            roll(rolling_variance + c, VECTOR(variance + c), rate[0], unbias);
        }
    }
}

// Each part's mean, and the sum of its squared distances from that. Measuring from the part's first pixel, which is
// near the others, keeps the difference of squares from cancelling.
kernel void part_moments(IN x, OUT partial, int pixels, int channels, int parts)
{
    ELEMENTWISE(i, parts * channels);
    const int part = i / channels;
    const int c = i - part * channels;
    const floatv origin = VECTOR(x + i);
    floatv sum = 0.0f;
    floatv squares = 0.0f;
    float count = 0.0f;
    for (uint at = i; at < pixels * channels; at += parts * channels) {
        const floatv d = VECTOR(x + at) - origin;
        sum += d;
        squares += d * d;
        count++;
    }
    PARTIAL(part, 0) = origin + sum / count;
    PARTIAL(part, 1) = fmax(squares - sum * sum / count, 0.0f);
}

static floatv gain_of(floatv scale, floatv variance) { return scale / sqrt(variance + BATCHNORM_EPSILON); }

// Joins the parts as Chan's parallel variance does. With `has_gain` it does batchnorm_gain's work too.
kernel void moments(
    IN partial, OUT mean, OUT variance, int pixels, int channels, int parts, int has_gain, IN scales, OUT gain,
    int reducers)
{
    REDUCTION(c, channels);
    #define PIXELS_OF(part) (float)((pixels - (part) - 1) / parts + 1)
    const floatv origin = PARTIAL(0, 0);
    floatv sum = 0.0f;
    FOR_OWN_TERMS(part, parts) sum += PIXELS_OF(part) * (PARTIAL(part, 0) - origin);
    const floatv whole_mean = origin + REDUCE_SUM(sum) / (float)pixels;
    floatv squares = 0.0f;
    FOR_OWN_TERMS(part, parts) {
        const floatv distance = PARTIAL(part, 0) - whole_mean;
        squares += PARTIAL(part, 1) + PIXELS_OF(part) * distance * distance;
    }
    const floatv whole_variance = REDUCE_SUM(squares) / (float)pixels;
    if (stores) {
        VECTOR(mean + c) = whole_mean;
        VECTOR(variance + c) = whole_variance;
        if (has_gain)
            VECTOR(gain + c) = gain_of(VECTOR(scales + c), whole_variance);
    }
}

kernel void batchnorm_gain(IN scales, IN variance, OUT gain, int channels)
{
    ELEMENTWISE(c, channels);
    VECTOR(gain + c) = gain_of(VECTOR(scales + c), VECTOR(variance + c));
}

kernel void batchnorm_roll(IN batch, IN rate, OUT rolling, int channels, float scale)
{
    ELEMENTWISE(c, channels);
    roll(rolling + c, VECTOR(batch + c), rate[0], scale);
}

// The delta loses the parts that would only move the batch's mean and variance. sums is activate_backward's.
kernel void batchnorm_backward(
    IN x, Channels x_at, IN mean, IN gain, IN variance, IN sums, OUT delta, Channels delta_at, int learns,
    OUT scale_updates, int pixels, int channels)
{
    ELEMENTWISE(i, pixels * channels);
    const int pixel = i / channels;
    const int c = i - pixel * channels;
    const floatv padded_variance = VECTOR(variance + c) + BATCHNORM_EPSILON;
    const floatv products = VECTOR(sums + channels + c);
    const floatv centred = VECTOR(x + channel_at(x_at, pixel, c)) - VECTOR(mean + c);
    const floatv common = VECTOR(sums + c) + centred * products / padded_variance;
    delta += channel_at(delta_at, pixel, c);
    VECTOR(delta) = VECTOR(gain + c) * (VECTOR(delta) - common / (float)pixels);
    if (learns && pixel == 0)
        VECTOR(scale_updates + c) += products / sqrt(padded_variance);
}
