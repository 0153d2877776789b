// Layer norm over the channels of each pixel, without its scales and biases. x, y and the deltas are [pixels][channels].

kernel void layernorm(IN x, OUT y, OUT gains, int pixels, int channels, float epsilon, int reducers)
{
    REDUCTION(pixel, pixels);
    x += pixel * channels;
    y += pixel * channels;
    float total = 0.0f;
    float squares = 0.0f;
    FOR_OWN_TERMS(c, channels) total += x[c];
    const float mean = REDUCE_SUM(total) / channels;
    FOR_OWN_TERMS(c, channels) squares += (x[c] - mean) * (x[c] - mean);
    const float gain = 1.0f / sqrt(REDUCE_SUM(squares) / channels + epsilon);
    FOR_OWN_TERMS(c, channels) y[c] = (x[c] - mean) * gain;
    if (stores)
        gains[pixel] = gain;
}

kernel void layernorm_backward(IN y, IN gains, IN delta, OUT x_delta, int pixels, int channels, int add, int reducers)
{
    REDUCTION(pixel, pixels);
    y += pixel * channels;
    delta += pixel * channels;
    x_delta += pixel * channels;
    float total = 0.0f;
    float products = 0.0f;
    FOR_OWN_TERMS(c, channels) {
        total += delta[c];
        products += delta[c] * y[c];
    }
    const float shift = REDUCE_SUM(total) / channels;    // what the mean takes back
    const float tilt = REDUCE_SUM(products) / channels;  // and the variance
    FOR_OWN_TERMS(c, channels) store_or_add(x_delta + c, (delta[c] - shift - y[c] * tilt) * gains[pixel], add);
}
