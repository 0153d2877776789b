// The activations. Each gives its value and its slope, and the compiler drops whichever a kernel does not use.

typedef struct { floatv value, slope; } Activated;

static Activated activated(floatv value, floatv slope)
{
    const Activated both = {value, slope};
    return both;
}

static floatv logistic(floatv x) { return 1.0f / (1.0f + exp(-x)); }

// max(x, slope * x), for one of the host's RAMPS. It writes RAMP_SLOPE from that table.
static Activated ramp(floatv x, int kind)
{
    const floatv slope = SELECT(x > 0.0f, 1.0f, RAMP_SLOPE(kind));
    return activated(x * slope, slope);
}

// A line from low to high, with another slope outside.
static Activated bent_line(floatv x, float low, float high, float inner, float outer, float middle)
{
    const floatv held = SELECT(x < low, low, SELECT(x > high, high, x));
    return activated(middle + inner * held + outer * (x - held), SELECT(x > low && x < high, inner, outer));
}

static Activated elu(floatv x, float below, float scale)
{
    return activated(scale * SELECT(x < 0.0f, below * expm1(x), x), scale * SELECT(x < 0.0f, below * exp(x), 1.0f));
}

// `kind` should be known when the kernel is built, so that one case remains.
static Activated activation_of(floatv x, int kind)
{
    floatv s, t;
    switch (kind) {
    case ACTIVATION_RAMP: s = SELECT(x > 0.0f, 1.1f, 0.1f); return activated(x * s, s);
    case ACTIVATION_LOGISTIC: s = logistic(x); return activated(s, s * (1.0f - s));
    case ACTIVATION_LOGGY: s = logistic(x); return activated(2.0f * s - 1.0f, 2.0f * s * (1.0f - s));
    case ACTIVATION_TANH: t = tanh(x); return activated(t, 1.0f - t * t);
    case ACTIVATION_SWISH: s = logistic(x); return activated(x * s, s * (1.0f + x * (1.0f - s)));
    case ACTIVATION_MISH:
        s = exp(fmin(x, 20.0f));
        t = s * (s + 2.0f) / (s * (s + 2.0f) + 2.0f);
        return activated(x * t, t + x * (1.0f - t * t) * s / (1.0f + s));
    case ACTIVATION_HARD_MISH:
        return activated(x * (clamp(x, -2.0f, 0.0f) / 2.0f + 1.0f), SELECT(x > -2.0f, fmin(x, 0.0f) + 1.0f, 0.0f));
    case ACTIVATION_GELU:
        s = logistic(2.0f * x * (0.797885f + 0.035677f * x * x));
        return activated(x * s, s * (1.0f + 2.0f * x * (1.0f - s) * (0.797885f + 0.107031f * x * x)));
    case ACTIVATION_GELU_ERF:
        s = 0.5f * erfc(x * -0.70710678f);
        return activated(x * s, s + x * 0.39894228f * exp(-0.5f * x * x));
    case ACTIVATION_HARD_SWISH:
        s = SELECT(x > -3.0f, SELECT(x < 3.0f, x / 3.0f + 0.5f, 1.0f), 0.0f);
        return activated(x * clamp(x / 6.0f + 0.5f, 0.0f, 1.0f), s);
    case ACTIVATION_HARD_SIGMOID: return bent_line(x, -3.0f, 3.0f, 1.0f / 6.0f, 0.0f, 0.5f);
    case ACTIVATION_ELU: return elu(x, 1.0f, 1.0f);
    case ACTIVATION_SELU: return elu(x, 1.6732f, 1.0507f);
    case ACTIVATION_RELU6: return bent_line(x, 0.0f, 6.0f, 1.0f, 0.0f, 0.0f);
    case ACTIVATION_HARDTAN: return bent_line(x, -1.0f, 1.0f, 1.0f, 0.0f, 0.0f);
    case ACTIVATION_LHTAN: return bent_line(x, 0.0f, 1.0f, 1.0f, 0.001f, 0.0f);
    case ACTIVATION_PLSE: return bent_line(x, -4.0f, 4.0f, 0.125f, 0.01f, 0.5f);
    case ACTIVATION_STAIR:
        s = floor(x / 2.0f);
        t = x - 2.0f * s - 1.0f;
        return activated(SELECT(t > 0.0f, s + t, s), SELECT(t > 0.0f, 1.0f, 0.0f));
    default: return ramp(x, kind);
    }
}
