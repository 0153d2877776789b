// The deltas of [yolo] and [Gaussian_yolo]. It follows darknet_py/device/cpu/ops/yolo_loss.py; boxes.cl says how the
// work is shared. `o` is one prediction's entries and `d` their deltas: a box, its objectness, then the classes. A
// Gaussian head has an uncertainty after each of the box's four numbers, so that those are `step` apart.

typedef struct {
    int iou_loss, new_coords, objectness_smooth;
    float ignore_thresh, iou_thresh, iou_normalizer, obj_normalizer, cls_normalizer, uc_normalizer, max_delta;
    float label_smooth_eps;
    int focal_loss;
} YoloLoss;

#define LIKELY_CLASS 0.25f  // a prediction without a class above this is never spared

static Box predicted_box(IN o, int step, int i, int j, Grid g, IN anchor, int new_coords)
{
    const float w = new_coords ? 4.0f * square(o[2 * step]) : exp(o[2 * step]);
    const float h = new_coords ? 4.0f * square(o[3 * step]) : exp(o[3 * step]);
    return make_box((i + o[0]) / g.w, (j + o[step]) / g.h, w * anchor[0], h * anchor[1]);
}

static float limited(float delta, float most) { return fabs(delta) < 1e38f ? clamp(delta, -most, most) : 0.0f; }

static float anchor_fit(Box truth, IN anchor)
{
    return iou(make_box(0.0f, 0.0f, truth.w, truth.h), make_box(0.0f, 0.0f, anchor[0], anchor[1]));
}

// A truth is assigned to the network's anchor that fits it best, and to any that fits above iou_thresh.
static bool is_assigned(Box truth, IN anchors, int anchor, Grid g, YoloLoss f)
{
    float best = 0.0f;
    int closest = 0;
    for (int a = 0; a < g.all_anchors; a++) {
        const float fit = anchor_fit(truth, anchors + 2 * a);
        if (fit > best) {
            best = fit;
            closest = a;
        }
    }
    return anchor == closest || anchor_fit(truth, anchors + 2 * anchor) > f.iou_thresh;
}

// For the box's number k. `gradient` is that of the IoU loss, if there is one.
static void add_coordinate_delta(
    IN o, OUT d, int step, int k, float target, float gradient, float scale, float weight, YoloLoss f)
{
    const float error = target - o[k * step];
    float delta = scale * error;
    if (step == 2) {  // the likelihood of the error under the predicted deviation
        const float sigma = o[2 * k + 1];
        const float deviations = error / sigma;
        const float density = exp(-square(deviations) / 2.0f) / (sqrt(2.0f * M_PI_F) * (sigma + 0.3f));
        const float pull = scale / 2.0f * density / (density + 1e-9f);
        delta = pull * deviations / sigma;
        const float sigma_delta = pull * (square(deviations) / sigma - 1.0f / (sigma + 0.3f));
        d[2 * k + 1] += limited(sigma_delta * f.uc_normalizer, f.max_delta);
    }
    if (f.iou_loss != BOXLOSS_MSE)
        delta = k >= 2 && !f.new_coords ? gradient * exp(o[k * step]) : gradient;
    delta *= f.iou_normalizer * weight;
    d[k * step] += f.iou_loss == BOXLOSS_MSE && step == 1 ? delta : limited(delta, f.max_delta);
}

static void add_box_delta(
    IN o, OUT d, int step, Box box, Box truth, int i, int j, Grid g, IN anchor, float weight, YoloLoss f)
{
    const float scale = 2.0f - truth.w * truth.h;  // small boxes count for more
    const float w = f.new_coords ? sqrt(truth.w / anchor[0] / 4.0f) : log(truth.w / anchor[0]);
    const float h = f.new_coords ? sqrt(truth.h / anchor[1] / 4.0f) : log(truth.h / anchor[1]);
    const Box gradient = iou_gradient(box, truth, f.iou_loss);
    add_coordinate_delta(o, d, step, 0, truth.x * g.w - i, gradient.x, scale, weight, f);
    add_coordinate_delta(o, d, step, 1, truth.y * g.h - j, gradient.y, scale, weight, f);
    add_coordinate_delta(o, d, step, 2, w, gradient.w, scale, weight, f);
    add_coordinate_delta(o, d, step, 3, h, gradient.h, scale, weight, f);
}

// A second truth on the same prediction adds its class, and leaves the first one's.
static void set_class_delta(IN o, OUT d, int classes, int right, float weight, YoloLoss f)
{
    const bool first = d[right] == 0.0f;
    if (first && f.focal_loss) {
        const float focal = focal_weight(o[right]);
        for (int c = 0; c < classes; c++)
            d[c] = focal * ((c == right ? 1.0f : 0.0f) - o[c]);
        return;
    }
    if (first)
        for (int c = 0; c < classes; c++)
            d[c] = f.label_smooth_eps / 2.0f - o[c];
    d[right] = (1.0f - f.label_smooth_eps / 2.0f - o[right]) * weight * (first ? f.cls_normalizer : 1.0f);
}

// Every prediction is pushed towards "nothing here", but for those that have found something.
static float background_delta(IN o, int obj, Box box, IN truths, Grid g, YoloLoss f)
{
    const float best = best_iou(box, truths, g);
    bool found = false;
    if (best > f.ignore_thresh)
        for (int c = 0; c < g.classes; c++)
            found |= o[obj + 1 + c] > LIKELY_CLASS;
    if (!found)
        return f.obj_normalizer * -o[obj];
    return f.objectness_smooth ? f.obj_normalizer * (best - o[obj]) : 0.0f;
}

// Leaves `terms` and `assigned` for detection_cost.
kernel void yolo_loss(
    IN output, IN truths, IN anchors, global const int *mask, IN class_weights, OUT delta, OUT terms, OUT assigned,
    Grid g, YoloLoss f)
{
    const Shape predictions = {g.n, g.h, g.w, g.anchors};
    ELEMENTWISE(p, size_of(predictions));
    const Shape at = coordinates(p, predictions);
    IN o = output + p * g.entries;
    OUT d = delta + p * g.entries;
    IN anchor = anchors + 2 * mask[at.c];
    truths += at.n * g.boxes * TRUTH;
    const int obj = g.entries - g.classes - 1;
    const int step = obj / 4;
    const Box box = predicted_box(o, step, at.w, at.h, g, anchor, f.new_coords);

    for (int k = 0; k < g.entries; k++)
        d[k] = 0.0f;
    d[obj] = background_delta(o, obj, box, truths, g, f);

    bool has_truth = false;
    float iou_loss = 0.0f;
    FOR_TRUTHS(t) {
        const Box truth = box_at(t);
        if (cell_of(truth.x, g.w) != at.w || cell_of(truth.y, g.h) != at.h)
            continue;
        if (!is_assigned(truth, anchors, mask[at.c], g, f))
            continue;
        const int right = (int)t[4];
        add_box_delta(o, d, step, box, truth, at.w, at.h, g, anchor, class_weights[right], f);
        if (!f.objectness_smooth || d[obj] == 0.0f)
            d[obj] = class_weights[right] * f.obj_normalizer * (1.0f - o[obj]);
        set_class_delta(o + obj + 1, d + obj + 1, g.classes, right, class_weights[right], f);
        iou_loss += 1.0f - (f.iou_loss == BOXLOSS_GIOU ? giou(box, truth) : iou(box, truth));
        has_truth = true;
    }

    float box_squares = 0.0f;
    float other_squares = square(d[obj]);
    if (has_truth) {
        int wanted = 0;
        for (int c = obj + 1; c < g.entries; c++)
            if (d[c] > 0.0f)
                wanted++;
        if (wanted && f.iou_thresh < 1.0f && d[obj] != 0.0f)  // a box cannot move towards several truths at full speed
            for (int k = 0; k < obj; k++)
                d[k] /= wanted;
        box_squares = sum_of_squares(d, obj);
        other_squares += sum_of_squares(d + obj + 1, g.classes);
    }
    terms[2 * p] = f.iou_loss == BOXLOSS_MSE ? box_squares + other_squares : f.obj_normalizer * other_squares;
    terms[2 * p + 1] = f.iou_normalizer * iou_loss;

    if (at.h == 0 && at.w == 0 && at.c == 0) {  // the assignments depend only on the truths
        int count = 0;
        FOR_TRUTHS(t)
            for (int a = 0; a < g.anchors; a++)
                if (is_assigned(box_at(t), anchors, mask[a], g, f))
                    count++;
        assigned[at.n] = count;
    }
}
