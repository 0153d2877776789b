// The activations, and their use as a result is stored.

typedef struct { Real value, slope; } Curve;

static Curve point(Real value, Real slope)
{
    const Curve both = {value, slope};
    return both;
}

static Real logistic(Real x) { return 1.0f / (1.0f + exp(-x)); }

// The activations up to RAMP are two lines that meet at zero.
static Curve ramp(Real x, int kind)
{
    const float below = kind == ACTIVATION_LINEAR ? 1.0f : kind == ACTIVATION_RELU ? 0.0f
                      : kind == ACTIVATION_RELIE ? 0.01f : 0.1f;
    const Real slope = PICK(x > 0.0f, kind == ACTIVATION_RAMP ? 1.1f : 1.0f, below);
    return point(x * slope, slope);
}

// A line from low to high, with another slope outside.
static Curve bent_line(Real x, float low, float high, float inner, float outer, float middle)
{
    const Real held = PICK(x < low, low, PICK(x > high, high, x));
    return point(middle + inner * held + outer * (x - held), PICK(x > low && x < high, inner, outer));
}

static Curve elu(Real x, float below, float scale)
{
    return point(scale * PICK(x < 0.0f, below * expm1(x), x), scale * PICK(x < 0.0f, below * exp(x), 1.0f));
}

static Curve curve(Real x, int kind)
{
    if (kind <= ACTIVATION_RAMP)
        return ramp(x, kind);
    Real s, t;
    switch (kind) {
    case ACTIVATION_LOGISTIC: s = logistic(x); return point(s, s * (1.0f - s));
    case ACTIVATION_LOGGY: s = logistic(x); return point(2.0f * s - 1.0f, 2.0f * s * (1.0f - s));
    case ACTIVATION_TANH: t = tanh(x); return point(t, 1.0f - t * t);
    case ACTIVATION_SWISH: s = logistic(x); return point(x * s, s * (1.0f + x * (1.0f - s)));
    case ACTIVATION_MISH:
        s = exp(fmin(x, 20.0f));
        t = s * (s + 2.0f) / (s * (s + 2.0f) + 2.0f);
        return point(x * t, t + x * (1.0f - t * t) * s / (1.0f + s));
    case ACTIVATION_HARD_MISH:
        return point(x * (clamp(x, -2.0f, 0.0f) / 2.0f + 1.0f), PICK(x > -2.0f, fmin(x, 0.0f) + 1.0f, 0.0f));
    case ACTIVATION_GELU:
        s = logistic(2.0f * x * (0.797885f + 0.035677f * x * x));
        return point(x * s, s * (1.0f + 2.0f * x * (1.0f - s) * (0.797885f + 0.107031f * x * x)));
    case ACTIVATION_GELU_ERF:
        s = 0.5f * erfc(x * -0.70710678f);
        return point(x * s, s + x * 0.39894228f * exp(-0.5f * x * x));
    case ACTIVATION_HARD_SWISH:
        return point(x * clamp(x / 6.0f + 0.5f, 0.0f, 1.0f), PICK(x > -3.0f, PICK(x < 3.0f, x / 3.0f + 0.5f, 1.0f), 0.0f));
    case ACTIVATION_HARD_SIGMOID: return bent_line(x, -3.0f, 3.0f, 1.0f / 6.0f, 0.0f, 0.5f);
    case ACTIVATION_ELU: return elu(x, 1.0f, 1.0f);
    case ACTIVATION_SELU: return elu(x, 1.6732f, 1.0507f);
    case ACTIVATION_RELU6: return bent_line(x, 0.0f, 6.0f, 1.0f, 0.0f, 0.0f);
    case ACTIVATION_HARDTAN: return bent_line(x, -1.0f, 1.0f, 1.0f, 0.0f, 0.0f);
    case ACTIVATION_LHTAN: return bent_line(x, 0.0f, 1.0f, 1.0f, 0.001f, 0.0f);
    case ACTIVATION_PLSE: return bent_line(x, -4.0f, 4.0f, 0.125f, 0.01f, 0.5f);
    default:  // stair
        s = floor(x / 2.0f);
        t = x - 2.0f * s - 1.0f;
        return point(PICK(t > 0.0f, s + t, s), PICK(t > 0.0f, 1.0f, 0.0f));
    }
}

#define NEURONS IN mean, IN gain, IN bias, int activation
#define NET_INPUT(x, c) (((x) - LOAD(mean + (c))) * LOAD(gain + (c)) + LOAD(bias + (c)))

// The last arguments of a kernel that finishes its results: see Finish in darknet_py/gpu/patches.py. FIRE is inlined
// many times, so the host names any activation but a ramp in CURVE.
#define FINISH View target, NEURONS, IN other, int second
#define FIRE(x, c) (CURVE ? curve(NET_INPUT(x, c), CURVE) : ramp(NET_INPUT(x, c), activation)).value

// The shortcut, and the store, of a value's first `count` floats. A kernel with many values takes all of them through
// one step before the next, because no load can overtake a store.
static Real join(Real value, IN other, int count, int second)
{
#if WHOLE
    return ramp(value + AT(other), second).value;
#else
    float lanes[WIDTH];
    for (int lane = 0; lane < WIDTH; lane++)
        lanes[lane] = lane < count ? other[lane] : 0.0f;
    return ramp(value + JOIN(vload, WIDTH)(0, lanes), second).value;
#endif
}

static void leave(Real value, OUT y, int count)
{
#if WHOLE
    AT(y) = value;
#else
    float lanes[WIDTH];
    JOIN(vstore, WIDTH)(value, 0, lanes);
    for (int lane = 0; lane < WIDTH; lane++)
        if (lane < count)
            y[lane] = lanes[lane];
#endif
}

static void finish(Real value, OUT y, Shape at, FINISH)
{
    const int i = place(target, at.n, at.h, at.w, at.c);
    value = activation ? FIRE(value, at.c) : value;
    AT(y + i) = second ? join(value, other + i, WIDTH, second) : value;
}
#define FINISHED(value, y, at) finish(value, y, at, target, mean, gain, bias, activation, other, second)
