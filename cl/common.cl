// Goes before every other file. The structs mirror those of darknet_py/device.py, which also states what each
// kernel does; the host defines its enums (ACTIVATION_RELU, LOSS_SSE, ...) and constants when it builds.

typedef struct { int n, h, w, c; } Shape;
typedef struct { int size, stride_y, stride_x, pad, dilation; } Window;
typedef struct { Shape input, output; Window window; int groups; } Conv;
typedef struct { int start, image, row, pixel; } View;

#define IN global const float *
#define OUT global float *

// Starts a kernel with one work-item per element. The host rounds the range up to whole work-groups.
#define EACH(i, count) const int i = get_global_id(0); if (i >= (count)) return

int size_of(Shape s) { return s.n * s.h * s.w * s.c; }

// The coordinates of element i.
Shape locate(int i, Shape s)
{
    const int pixel = i / s.c, line = pixel / s.w, n = line / s.h;
    const Shape at = {n, line - n * s.h, pixel - line * s.w, i - pixel * s.c};
    return at;
}

int index_of(Shape s, int n, int y, int x, int c) { return ((n * s.h + y) * s.w + x) * s.c + c; }

void put(OUT y, float value, int add) { *y = add ? *y + value : value; }

// Where cell k of the window of output `at` lies in the input, along one axis. -1 if outside.
int cell_input(int at, int k, int stride, Window win, int extent)
{
    const int i = at * stride - win.pad + k * win.dilation;
    return i >= 0 && i < extent ? i : -1;
}

// The output whose window has input `at` as cell k, along one axis. -1 if there is none.
int cell_output(int at, int k, int stride, Window win, int extent)
{
    const int far = at + win.pad - k * win.dilation, i = stride == 1 ? far : far / stride;
    return far >= 0 && i * stride == far && i < extent ? i : -1;
}

float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }

// A line from low to high, with another slope outside.
float2 bent_line(float x, float low, float high, float inside, float outside, float middle)
{
    const float held = x < low ? low : x > high ? high : x;
    return (float2)(middle + inside * held + outside * (x - held), x > low && x < high ? inside : outside);
}

// An activation's value and slope.
float2 curve(float x, int kind)
{
    if (kind <= ACTIVATION_RAMP) {
        const float below = kind == ACTIVATION_LINEAR ? 1.0f : kind == ACTIVATION_RELU ? 0.0f
                          : kind == ACTIVATION_RELIE ? 0.01f : 0.1f;
        const float slope = x > 0.0f ? (kind == ACTIVATION_RAMP ? 1.1f : 1.0f) : below;
        return (float2)(x * slope, slope);
    }
    float s, t;
    switch (kind) {
    case ACTIVATION_LOGISTIC: s = logistic(x); return (float2)(s, s * (1.0f - s));
    case ACTIVATION_LOGGY: s = logistic(x); return (float2)(2.0f * s - 1.0f, 2.0f * s * (1.0f - s));
    case ACTIVATION_TANH: t = tanh(x); return (float2)(t, 1.0f - t * t);
    case ACTIVATION_SWISH: s = logistic(x); return (float2)(x * s, s * (1.0f + x * (1.0f - s)));
    case ACTIVATION_MISH:
        s = exp(fmin(x, 20.0f));
        t = s * (s + 2.0f) / (s * (s + 2.0f) + 2.0f);
        return (float2)(x * t, t + x * (1.0f - t * t) * s / (1.0f + s));
    case ACTIVATION_HARD_MISH:
        return (float2)(x * (clamp(x, -2.0f, 0.0f) / 2.0f + 1.0f), x > 0.0f ? 1.0f : x > -2.0f ? x + 1.0f : 0.0f);
    case ACTIVATION_GELU:
        s = logistic(2.0f * x * (0.797885f + 0.035677f * x * x));
        return (float2)(x * s, s * (1.0f + 2.0f * x * (1.0f - s) * (0.797885f + 0.107031f * x * x)));
    case ACTIVATION_ELU: return x < 0.0f ? (float2)(expm1(x), exp(x)) : (float2)(x, 1.0f);
    case ACTIVATION_SELU: return 1.0507f * (x < 0.0f ? 1.6732f * (float2)(expm1(x), exp(x)) : (float2)(x, 1.0f));
    case ACTIVATION_RELU6: return bent_line(x, 0.0f, 6.0f, 1.0f, 0.0f, 0.0f);
    case ACTIVATION_HARDTAN: return bent_line(x, -1.0f, 1.0f, 1.0f, 0.0f, 0.0f);
    case ACTIVATION_LHTAN: return bent_line(x, 0.0f, 1.0f, 1.0f, 0.001f, 0.0f);
    case ACTIVATION_PLSE: return bent_line(x, -4.0f, 4.0f, 0.125f, 0.01f, 0.5f);
    default:  // stair
        s = floor(x / 2.0f);
        t = x - 2.0f * s - 1.0f;
        return t > 0.0f ? (float2)(s + t, 1.0f) : (float2)(s, 0.0f);
    }
}

#define NEURONS IN mean, IN gain, IN bias, int activation
#define NEURON(x, c) curve(((x) - mean[c]) * gain[c] + bias[c], activation)
