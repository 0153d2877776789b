// Goes before the detection losses: how boxes overlap, and the last stage of a loss. It follows
// darknet_py/device/cpu/ops/iou.py, in floats where that has doubles. The structs mirror darknet_py/boxes.py.
//
// The CPU goes through an image's truths and changes the predictions that they choose. Here a work-item takes one
// prediction, and goes through the truths in the same order for those that choose it. So no two write the same delta.

typedef struct { float x, y, w, h; } Box;
typedef struct { int n, h, w, anchors, entries, classes, all_anchors, boxes; } Grid;

static Box make_box(float x, float y, float w, float h)
{
    const Box box = {x, y, w, h};
    return box;
}

static Box box_at(IN p) { return make_box(p[0], p[1], p[2], p[3]); }

// An image's truths are [boxes][x, y, w, h, class], and a width of 0 ends them.
#define FOR_TRUTHS(t) for (IN t = truths; t < truths + g.boxes * TRUTH && t[2] > 0.0f; t += TRUTH)

// The cell, along one axis, that a centre falls in. Just below a cell's edge the product can round up to it, which in
// the CPU's doubles it does not; the fma shows that.
static int cell_of(float centre, int cells)
{
    const int cell = (int)(centre * cells);
    return min(fma(centre, (float)cells, (float)-cell) < 0.0f ? cell - 1 : cell, cells - 1);
}

// The length that two spans have in common: negative if they are apart.
static float common_length(float a, float a_size, float b, float b_size)
{
    return fmin(a + a_size / 2, b + b_size / 2) - fmax(a - a_size / 2, b - b_size / 2);
}

typedef struct { float w, h, outer_w, outer_h; } Extents;  // of the intersection, and of the box that encloses both

static Extents extents(Box a, Box b)
{
    const float w = common_length(a.x, a.w, b.x, b.w);
    const float h = common_length(a.y, a.h, b.y, b.h);
    const Extents e = {w, h, a.w + b.w - w, a.h + b.h - h};
    return e;
}

static float iou(Box a, Box b)
{
    const Extents e = extents(a, b);
    return e.w > 0.0f && e.h > 0.0f ? e.w * e.h / (a.w * a.h + b.w * b.h - e.w * e.h) : 0.0f;
}

static float giou(Box a, Box b)
{
    const Extents e = extents(a, b);
    const float either = a.w * a.h + b.w * b.h - fmax(e.w, 0.0f) * fmax(e.h, 0.0f);
    return iou(a, b) - 1.0f + either / (e.outer_w * e.outer_h);
}

static float best_iou(Box box, IN truths, Grid g)
{
    float best = 0.0f;
    FOR_TRUTHS(t) best = fmax(best, iou(box, box_at(t)));
    return best;
}

static float square(float x) { return x * x; }

static float sum_of_squares(IN x, int count)
{
    float total = 0.0f;
    for (int i = 0; i < count; i++)
        total += square(x[i]);
    return total;
}

// Darknet's delta for x and for the width. The width's is the right edge's less the left's, not halved.
static float2 axis_gradient(Box a, Box truth, int kind)
{
    const Extents e = extents(a, truth);
    const float left = a.x - a.w / 2 - (truth.x - truth.w / 2);
    const float right = a.x + a.w / 2 - (truth.x + truth.w / 2);
    const float both = e.w * e.h;
    const float either = a.w * a.h + truth.w * truth.h - both;
    // How each of these changes as the box moves, and as it grows.
    const float2 d_both = e.h * (float2)((right < 0.0f) - (left > 0.0f), (right < 0.0f) + (left > 0.0f));
    const float2 d_either = (float2)(0.0f, 2.0f * a.h) - d_both;
    const float2 d_outer_w = (float2)((right > 0.0f) - (left < 0.0f), (right > 0.0f) + (left < 0.0f));
    float2 gradient = 0.0f;
    if (either > 0.0f && (kind == BOXLOSS_IOU || (e.w > 0.0f && e.h > 0.0f)))
        gradient = (d_both - both / either * d_either) / either;
    if (kind == BOXLOSS_GIOU)
        gradient += (d_either - either / e.outer_w * d_outer_w) / (e.outer_w * e.outer_h);
    if (kind == BOXLOSS_DIOU || kind == BOXLOSS_CIOU) {
        const float diagonal = square(e.outer_w) + square(e.outer_h);
        const float apart = (square(a.x - truth.x) + square(a.y - truth.y)) / diagonal;
        gradient.s0 += 2.0f * (truth.x - a.x - apart * e.outer_w * d_outer_w.s0) / diagonal;
        gradient.s1 += apart * e.outer_w * d_outer_w.s1 / diagonal;
    }
    return gradient;
}

static Box mirrored(Box a) { return make_box(a.y, a.x, a.h, a.w); }

static Box iou_gradient(Box a, Box truth, int kind)
{
    const float2 along_x = axis_gradient(a, truth, kind);
    const float2 along_y = axis_gradient(mirrored(a), mirrored(truth), kind);
    Box gradient = make_box(along_x.s0, along_y.s0, along_x.s1, along_y.s1);
    if (kind == BOXLOSS_CIOU) {
        const Extents e = extents(a, truth);
        const float turn = atan(truth.w / truth.h) - atan(a.w / a.h);
        const float v = square(2.0f * turn / M_PI_F);
        const float ratio = e.w * e.h / (a.w * a.h + truth.w * truth.h - e.w * e.h);
        const float k = 8.0f * turn / square(M_PI_F) * v / (1.0f - ratio + v + 1e-6f);
        gradient.w += k * a.h;
        gradient.h -= k * a.w;
    }
    return gradient;
}

// Focal loss with alpha 0.5 and gamma 2 has the gradient of cross-entropy times this, for a right class of p.
static float focal_weight(float p) { return 0.5f * (1.0f - p) * (1.0f - p - 2.0f * p * log(p + 1e-15f)); }

// terms is [images][count][2]. An image's cost is the sum of its first terms, plus that of its second terms over the
// whole batch's assignments, of which assigned[image] has each image's. Without `has_means` there are no second terms.
kernel void detection_cost(IN terms, int has_means, IN assigned, OUT cost, int images, int count, int reducers)
{
    REDUCTION(image, images);
    terms += 2 * image * count;
    float assignments = 0.0f;
    for (int n = 0; has_means && n < images; n++)
        assignments += assigned[n];
    float total = 0.0f;
    FOR_OWN_TERMS(i, count) total += terms[2 * i] + (has_means ? terms[2 * i + 1] / fmax(assignments, 1.0f) : 0.0f);
    total = REDUCE_SUM(total);
    if (stores)
        cost[image] = total;
}
