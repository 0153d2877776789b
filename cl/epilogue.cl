// What a kernel does with a sum as it stores it, which saves passes over memory. See Epilogue in
// darknet_py/device/arguments.py. An `activation` or `residual_activation` of 0 leaves that step out.
//
// A GEMM inlines the activation once for each of its sums. So only the ramps are chosen as it runs, and the host names
// any other activation in ACTIVATION when it builds.

#define BIAS_ACTIVATION_PARAMETERS IN mean, IN gain, IN bias, int activation
#define ACTIVATED(x) (ACTIVATION ? activation_of(x, ACTIVATION) : ramp(x, activation))
#define BIASED(x, c, mean, gain, bias) (((x) - LOAD(mean + (c))) * LOAD(gain + (c)) + LOAD(bias + (c)))
#define BIAS_ACTIVATE(x, c) ACTIVATED(BIASED(x, c, mean, gain, bias)).value

// A YOLO head's forward pass: each channel becomes scale * (its activation, or if it `bypasses`, x) + shift. `rules`
// points at the first of these channels in [bypasses, scale, shift][channels].
static floatv apply_rules(floatv x, floatv activated, IN rules, int channels)
{
    const floatv value = SELECT(LOAD(rules) != 0.0f, x, activated);
    return LOAD(rules + channels) * value + LOAD(rules + 2 * channels);
}

// With SECOND_OUTPUT, the result is stored again in `second`, once from each of its starts. With a SECOND_ACTIVATION,
// it goes through that and the rules first. Other kernels lack these parameters, as each costs registers on Intel.
#if SECOND_OUTPUT
#define SECOND_PARAMETERS , OUT second, View second_view, global const int *second_starts, int second_count, \
    IN second_mean, IN second_gain, IN second_bias, IN rules, int rule_channels
#define SECOND_ARGUMENTS , second, second_view, second_starts, second_count, \
    second_mean, second_gain, second_bias, rules, rule_channels
#define SECOND_ACTIVATED(x, c) activation_of(BIASED(x, c, second_mean, second_gain, second_bias), SECOND_ACTIVATION).value
#define SECOND_VALUE(x, c) (SECOND_ACTIVATION ? apply_rules(x, SECOND_ACTIVATED(x, c), rules + (c), rule_channels) : (x))
#else
#define SECOND_PARAMETERS
#define SECOND_ARGUMENTS
#endif

// `target` is the view of the output. The residual lies in its own array just as the output does.
#define EPILOGUE_PARAMETERS View target, BIAS_ACTIVATION_PARAMETERS, IN residual, int residual_activation SECOND_PARAMETERS
#define EPILOGUE_ARGUMENTS target, mean, gain, bias, activation, residual, residual_activation SECOND_ARGUMENTS

// These two touch only the first `count` floats of a vector. A kernel with many sums takes all of them through one
// step before the next, because the compiler lets no load overtake a store.
static floatv add_residual(floatv value, IN residual, int count, int activation)
{
#if ALIGNED
    return ramp(value + VECTOR(residual), activation).value;
#else
    float lanes[WIDTH];
    UNROLLED(lane, WIDTH) lanes[lane] = lane < count ? residual[lane] : 0.0f;
    return ramp(value + PASTE(vload, WIDTH)(0, lanes), activation).value;
#endif
}

static void store(floatv value, OUT y, int count)
{
#if ALIGNED
    VECTOR(y) = value;
#else
    float lanes[WIDTH];
    PASTE(vstore, WIDTH)(value, 0, lanes);
    UNROLLED(lane, WIDTH)
        if (lane < count)
            y[lane] = lanes[lane];
#endif
}

// The whole epilogue, for a kernel with one sum.
static void store_with_epilogue(floatv value, OUT y, Shape at, EPILOGUE_PARAMETERS)
{
    const int i = offset_in(target, at.n, at.h, at.w, at.c);
    if (activation)
        value = BIAS_ACTIVATE(value, at.c);
    if (residual_activation)
        value = add_residual(value, residual + i, WIDTH, residual_activation);
    store(value, y + i, WIDTH);
#if SECOND_OUTPUT
    value = SECOND_VALUE(value, at.c);
    second += offset_in(second_view, at.n, at.h, at.w, at.c);
    for (int copy = 0; copy < second_count; copy++)
        store(value, second + second_starts[copy], WIDTH);
#endif
}
