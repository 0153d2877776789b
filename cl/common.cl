// Goes before every other file, with activations.cl and epilogue.cl. darknet_py/device/__init__.py states what each
// kernel computes, and the structs here mirror those of darknet_py/device/arguments.py, field for field.
//
// The host defines its enums (ACTIVATION_RELU, LOSS_SSE, ...) and constants when it builds a file, and also:
//
//   WIDTH      the floats in a floatv: 4 on a GPU, up to 16 on a CPU, and 1 where the channels suit no vector
//   ALIGNED    every run of channels is whole, aligned vectors. Only the GEMM can do without that
//   MAX_ITEMS  the most work-items in a work-group of any kernel but the GEMM

typedef struct { int n, h, w, c; } Shape;
typedef struct { int size, stride_y, stride_x, pad, dilation, extra_width, extra_pad; } Window;
typedef struct { Shape input, output; Window window; int groups; } Conv;
typedef struct { int start, image, row, pixel; } View;
typedef struct { int start, pitch; } Channels;  // some of a wider array's: (pixel, c) is at start + pixel * pitch + c

#define IN global const float *
#define OUT global float *
#define PASTE(a, b) PASTE_(a, b)
#define PASTE_(a, b) a##b

#if WIDTH == 1
typedef float floatv;
typedef int intv;
#else
typedef PASTE(float, WIDTH) floatv;
typedef PASTE(int, WIDTH) intv;
#endif

#define VECTOR(p) (*(global floatv *)(p))
#if ALIGNED
#define LOAD(p) VECTOR(p)
#else
#define LOAD(p) PASTE(vload, WIDTH)(0, p)  // every buffer has room for a vector after its end
#endif
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define SELECT(condition, a, b) ((condition) ? (floatv)(a) : (floatv)(b))

// Starts a kernel with one work-item for each vector of `count` floats. The host rounds up to whole work-groups.
#define ELEMENTWISE(i, count) const int i = get_global_id(0) * WIDTH; if (i >= (count)) return

static int size_of(Shape s) { return s.n * s.h * s.w * s.c; }

// The (n, y, x, c) of element i.
static Shape coordinates(int i, Shape s)
{
    const int pixel = i / s.c;
    const int line = pixel / s.w;
    const int n = line / s.h;
    const Shape at = {n, line - n * s.h, pixel - line * s.w, i - pixel * s.c};
    return at;
}

static int pixel_of(Shape s, int n, int y, int x) { return (n * s.h + y) * s.w + x; }

static int index_of(Shape s, int n, int y, int x, int c) { return pixel_of(s, n, y, x) * s.c + c; }

static int offset_in(View v, int n, int y, int x, int c) { return v.start + n * v.image + y * v.row + x * v.pixel + c; }

static int channel_at(Channels channels, int pixel, int c) { return channels.start + pixel * channels.pitch + c; }

static bool inside(Shape s, int y, int x) { return ((uint)y < (uint)s.h) & ((uint)x < (uint)s.w); }

static int window_width(Window w) { return w.size + w.extra_width; }

// Where cell (ky, kx) of the window of output (y, x) lies in the input.
static int input_row(Window w, int y, int ky) { return y * w.stride_y - w.pad + ky * w.dilation; }

static int input_column(Window w, int x, int kx) { return x * w.stride_x - w.pad - w.extra_pad + kx * w.dilation; }

static void store_or_add(OUT y, floatv value, int add) { VECTOR(y) = add ? VECTOR(y) + value : value; }

// Starts a kernel that reduces many terms to each vector of `count` results. `reducers` work-items share the terms of
// one result, and are called its reduction group. Neighbouring work-items serve neighbouring results, so that their
// loads coalesce. No work-item returns early, as all must reach the barriers; the one with `stores` writes the result.
#define REDUCTION(i, count) \
    local floatv partials[MAX_ITEMS]; \
    const int results = get_local_size(0) / reducers; \
    const int reducer = get_local_id(0) / results; \
    const int own_result = (get_group_id(0) * results + get_local_id(0) % results) * WIDTH; \
    const bool active = own_result < (count); \
    const bool stores = active && reducer == 0; \
    const int i = active ? own_result : 0
#define FOR_OWN_TERMS(j, length) for (int j = active ? reducer : (length); j < (length); j += reducers)
#define REDUCE_SUM(value) reduce(value, false, results, partials)
#define REDUCE_MAX(value) reduce(value, true, results, partials)

// Every work-item adds up its whole reduction group. A tree would have a barrier in a loop, which PoCL 3 can miscompile.
static floatv reduce(floatv value, bool largest, int results, local floatv *partials)
{
    const int item = get_local_id(0);
    const int items = get_local_size(0);
    partials[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    floatv total = partials[item % results];
    for (int j = item % results + results; j < items; j += results)
        total = largest ? fmax(total, partials[j]) : total + partials[j];
    barrier(CLK_LOCAL_MEM_FENCE);
    return total;
}
