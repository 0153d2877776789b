// What a kernel does with a sum as it stores it, which saves passes over memory. See Epilogue in
// darknet_py/device/arguments.py. An `activation` or `residual_activation` of 0 leaves that step out.
//
// A GEMM inlines the activation once for each of its sums. So only the ramps are chosen as it runs, and the host names
// any other activation in ACTIVATION when it builds.

#define BIAS_ACTIVATION_PARAMETERS IN mean, IN gain, IN bias, int activation
#define ACTIVATED(x) (ACTIVATION ? activation_of(x, ACTIVATION) : ramp(x, activation))
#define BIAS_ACTIVATE(x, c) ACTIVATED(((x) - LOAD(mean + (c))) * LOAD(gain + (c)) + LOAD(bias + (c))).value

// `target` is the view of the output. The residual lies in its own array just as the output does.
#define EPILOGUE_PARAMETERS View target, BIAS_ACTIVATION_PARAMETERS, IN residual, int residual_activation
#define EPILOGUE_ARGUMENTS target, mean, gain, bias, activation, residual, residual_activation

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
}
