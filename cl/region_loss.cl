// The deltas of YOLOv2's [region] and YOLOv1's [detection]. It follows darknet_py/device/cpu/ops/region_loss.py;
// boxes.cl says how the work is shared. Both kernels leave `terms` for detection_cost.

typedef struct {
    float coord_scale, object_scale, noobject_scale, class_scale, thresh;
    int rescore, bias_match, square_roots, focal_loss;
} RegionLoss;

#define ANCHOR_PULL 0.01f

// `o` is one prediction's entries and `d` their deltas: a box, its objectness, then the classes.
static Box predicted_box(IN o, int i, int j, Grid g, IN anchor)
{
    return make_box((i + o[0]) / g.w, (j + o[1]) / g.h, exp(o[2]) * anchor[0], exp(o[3]) * anchor[1]);
}

// x and y have been through the logistic function, so their deltas take its slope.
static void set_box_delta(IN o, OUT d, Box target, float scale)
{
    d[0] = scale * (target.x - o[0]) * o[0] * (1.0f - o[0]);
    d[1] = scale * (target.y - o[1]) * o[1] * (1.0f - o[1]);
    d[2] = scale * (target.w - o[2]);
    d[3] = scale * (target.h - o[3]);
}

// Of the predictions of the truth's cell, the one whose size fits it best.
static int closest_anchor(IN cell, Box truth, IN anchors, Grid g, RegionLoss f)
{
    float best = 0.0f;
    int closest = 0;
    for (int a = 0; a < g.anchors; a++) {
        const Box box = predicted_box(cell + a * g.entries, 0, 0, g, anchors + 2 * a);
        const float w = f.bias_match ? anchors[2 * a] : box.w;
        const float h = f.bias_match ? anchors[2 * a + 1] : box.h;
        const float fit = iou(make_box(0.0f, 0.0f, w, h), make_box(0.0f, 0.0f, truth.w, truth.h));
        if (fit > best) {
            best = fit;
            closest = a;
        }
    }
    return closest;
}

kernel void region_loss(
    IN output, IN truths, IN anchors, global const int *families, IN seen, OUT delta, OUT terms, Grid g, RegionLoss f)
{
    const Shape predictions = {g.n, g.h, g.w, g.anchors};
    ELEMENTWISE(p, size_of(predictions));
    const Shape at = coordinates(p, predictions);
    IN o = output + p * g.entries;
    OUT d = delta + p * g.entries;
    IN anchor = anchors + 2 * at.c;
    truths += at.n * g.boxes * TRUTH;
    const Box box = predicted_box(o, at.w, at.h, g, anchor);

    for (int k = 0; k < g.entries; k++)
        d[k] = 0.0f;
    if (best_iou(box, truths, g) <= f.thresh)
        d[4] = -f.noobject_scale * o[4] * o[4] * (1.0f - o[4]);
    set_box_delta(o, d, make_box(0.5f, 0.5f, 0.0f, 0.0f), seen[0] < ANCHOR_PULL_IMAGES ? ANCHOR_PULL : 0.0f);

    FOR_TRUTHS(t) {
        const Box truth = box_at(t);
        if (cell_of(truth.x, g.w) != at.w || cell_of(truth.y, g.h) != at.h)
            continue;
        if (closest_anchor(o - at.c * g.entries, truth, anchors, g, f) != at.c)
            continue;
        const float w = log(truth.w / anchor[0]);
        const float h = log(truth.h / anchor[1]);
        set_box_delta(o, d, make_box(truth.x * g.w - at.w, truth.y * g.h - at.h, w, h), f.coord_scale);
        const float objectness = f.rescore ? iou(box, truth) : 1.0f;
        d[4] = f.object_scale * (objectness - o[4]) * o[4] * (1.0f - o[4]);
        const float scale = f.class_scale * (f.focal_loss ? focal_weight(o[5 + (int)t[4]]) : 1.0f);
        // The class against its siblings, and so on up the tree.
        for (int right = (int)t[4]; right >= 0; right = families[3 * right])
            for (int c = families[3 * right + 1]; c < families[3 * right + 2]; c++)
                d[5 + c] = scale * ((c == right ? 1.0f : 0.0f) - o[5 + c]);
    }
    terms[2 * p] = sum_of_squares(d, g.entries);
}

// How well one of YOLOv1's boxes fits: by IoU, or if they do not meet, by minus their squared distance.
static float detection_fit(Box raw, Box truth, int i, int j, Grid g, RegionLoss f)
{
    const float w = f.square_roots ? square(raw.w) : raw.w;
    const float h = f.square_roots ? square(raw.h) : raw.h;
    const Box box = make_box((i + raw.x) / g.w, (j + raw.y) / g.h, w, h);
    const float fit = iou(box, truth);
    if (fit != 0.0f)
        return fit;
    return -(square(box.x - truth.x) + square(box.y - truth.y) + square(w - truth.w) + square(h - truth.h));
}

// An image is [cell][class], then [cell][box] confidences, then [cell][box][4]. A work-item takes one cell, and that
// takes its first truth.
kernel void detection_loss(IN output, IN truths, OUT delta, OUT terms, Grid g, RegionLoss f)
{
    const int cells = g.h * g.w;
    ELEMENTWISE(p, g.n * cells);
    const int cell = p % cells;
    const int i = cell % g.w;
    const int j = cell / g.w;
    const int image = p / cells * cells * (g.classes + 5 * g.anchors);
    const int classes = image + cell * g.classes;
    const int confidences = image + cells * g.classes + cell * g.anchors;
    const int boxes = image + cells * (g.classes + g.anchors) + 4 * cell * g.anchors;
    truths += p / cells * g.boxes * TRUTH;

    for (int c = 0; c < g.classes; c++)
        delta[classes + c] = 0.0f;
    for (int a = 0; a < g.anchors; a++)
        delta[confidences + a] = -f.noobject_scale * output[confidences + a];
    for (int k = 0; k < 4 * g.anchors; k++)
        delta[boxes + k] = 0.0f;

    FOR_TRUTHS(t) {
        const Box truth = box_at(t);
        if (cell_of(truth.x, g.w) != i || cell_of(truth.y, g.h) != j)
            continue;
        for (int c = 0; c < g.classes; c++)
            delta[classes + c] = f.class_scale * ((c == (int)t[4] ? 1.0f : 0.0f) - output[classes + c]);
        float best = -INFINITY;
        int closest = 0;
        for (int a = 0; a < g.anchors; a++) {
            const float fit = detection_fit(box_at(output + boxes + 4 * a), truth, i, j, g, f);
            if (fit > best) {
                best = fit;
                closest = a;
            }
        }
        const float confidence = f.rescore ? fmax(best, 0.0f) : 1.0f;
        delta[confidences + closest] = f.object_scale * (confidence - output[confidences + closest]);
        IN o = output + boxes + 4 * closest;
        OUT d = delta + boxes + 4 * closest;
        d[0] = f.coord_scale * (truth.x * g.w - i - o[0]);
        d[1] = f.coord_scale * (truth.y * g.h - j - o[1]);
        d[2] = f.coord_scale * ((f.square_roots ? sqrt(truth.w) : truth.w) - o[2]);
        d[3] = f.coord_scale * ((f.square_roots ? sqrt(truth.h) : truth.h) - o[3]);
        break;
    }
    terms[2 * p] = sum_of_squares(delta + classes, g.classes) + sum_of_squares(delta + confidences, g.anchors)
                 + sum_of_squares(delta + boxes, 4 * g.anchors);
}
