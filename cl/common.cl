// Goes before every other file, with curves.cl. The structs mirror those of the host, and darknet_py/device.py states
// what each kernel does. The host defines its enums (ACTIVATION_RELU, LOSS_SSE, ...) and constants when it builds.
//
// It also defines WIDTH, the floats in a Real. Unless it clears WHOLE, every run of channels is whole, aligned Reals.

typedef struct { int n, h, w, c; } Shape;
typedef struct { int size, stride_y, stride_x, pad, dilation, extra_width, extra_pad; } Window;
typedef struct { int taps, stride, pad, dilation; } Axis;
typedef struct { Shape input, output; Axis y, x; int groups; } Patches;
typedef struct { int start, image, row, pixel; } View;

#define IN global const float *
#define OUT global float *
#define JOIN(a, b) JOIN_(a, b)
#define JOIN_(a, b) a##b

#if WIDTH == 1
typedef float Real;
typedef int Ints;
#else
typedef JOIN(float, WIDTH) Real;
typedef JOIN(int, WIDTH) Ints;
#endif

#define AT(p) (*(global Real *)(p))
#if WHOLE
#define LOAD(p) AT(p)
#else
#define LOAD(p) JOIN(vload, WIDTH)(0, p)  // every buffer has room for a vector after its end
#endif
#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define PICK(condition, a, b) ((condition) ? (Real)(a) : (Real)(b))

// Starts a kernel with one work-item for each Real of `count` floats. The host rounds up to whole work-groups.
#define EACH(i, count) const int i = get_global_id(0) * WIDTH; if (i >= (count)) return

static int size_of(Shape s) { return s.n * s.h * s.w * s.c; }

// The coordinates of element i.
static Shape locate(int i, Shape s)
{
    const int pixel = i / s.c, line = pixel / s.w, n = line / s.h;
    const Shape at = {n, line - n * s.h, pixel - line * s.w, i - pixel * s.c};
    return at;
}

static int index_of(Shape s, int n, int y, int x, int c) { return ((n * s.h + y) * s.w + x) * s.c + c; }

static int place(View v, int n, int y, int x, int c) { return v.start + n * v.image + y * v.row + x * v.pixel + c; }

// Where tap k of output `at` lies in the input.
static int tap(Axis axis, int at, int k) { return at * axis.stride - axis.pad + k * axis.dilation; }

static bool inside(Shape s, int y, int x) { return (uint)y < (uint)s.h && (uint)x < (uint)s.w; }

static void put(OUT y, Real value, int add) { AT(y) = add ? AT(y) + value : value; }

// Starts a kernel in which a team of `members` work-items shares each Real. Neighbours belong to neighbouring teams.
// Nobody returns early, as all must reach the barriers.
#define TEAM(i, count) \
    local Real shared[GROUP]; \
    const int teams = get_local_size(0) / members, member = get_local_id(0) / teams; \
    const int wanted = (get_group_id(0) * teams + get_local_id(0) % teams) * WIDTH; \
    const bool active = wanted < (count), leader = active && member == 0; \
    const int i = active ? wanted : 0
#define SHARE(j, length) for (int j = active ? member : (length); j < (length); j += members)
#define TEAM_SUM(value) combine(value, false, teams, shared)
#define TEAM_MAX(value) combine(value, true, teams, shared)

// Every member adds up the whole team. A tree would have a barrier in a loop, which PoCL 3 can miscompile.
static Real combine(Real value, bool largest, int teams, local Real *shared)
{
    const int item = get_local_id(0), items = get_local_size(0);
    shared[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    Real total = shared[item % teams];
    for (int other = item % teams + teams; other < items; other += teams)
        total = largest ? fmax(total, shared[other]) : total + shared[other];
    barrier(CLK_LOCAL_MEM_FENCE);
    return total;
}
