// Layer norm over the channels of each pixel, without its scales and biases. x, y and the deltas are [pixels][channels].

kernel void layernorm(IN x, OUT y, OUT gains, int pixels, int channels, float epsilon, int members)
{
    TEAM(pixel, pixels);
    x += pixel * channels;
    y += pixel * channels;
    float total = 0.0f, squares = 0.0f;
    SHARE(c, channels) total += x[c];
    const float mean = TEAM_SUM(total) / channels;
    SHARE(c, channels) squares += (x[c] - mean) * (x[c] - mean);
    const float gain = 1.0f / sqrt(TEAM_SUM(squares) / channels + epsilon);
    SHARE(c, channels) y[c] = (x[c] - mean) * gain;
    if (leader)
        gains[pixel] = gain;
}

kernel void layernorm_backward(IN y, IN gains, IN delta, OUT x_delta, int pixels, int channels, int add, int members)
{
    TEAM(pixel, pixels);
    y += pixel * channels;
    delta += pixel * channels;
    x_delta += pixel * channels;
    float total = 0.0f, products = 0.0f;
    SHARE(c, channels) {
        total += delta[c];
        products += delta[c] * y[c];
    }
    const float shift = TEAM_SUM(total) / channels;    // what the mean takes back
    const float tilt = TEAM_SUM(products) / channels;  // and the variance
    SHARE(c, channels) put(x_delta + c, (delta[c] - shift - y[c] * tilt) * gains[pixel], add);
}
