// The weight update, in one pass over memory. Hyperparameters in darknet_py/device/arguments.py has the formulas.

typedef struct { float rate, decay, scale, momentum, forget1, forget2, epsilon, unbias1, unbias2; } Hyperparameters;

// For one vector, at which the four arrays point. SGD reads neither m nor v.
static void update_vector(OUT values, OUT updates, OUT m, OUT v, Hyperparameters h, float rate, float decay, int method)
{
    const floatv sum = VECTOR(updates) - h.decay * decay * VECTOR(values);
    const floatv g = sum * h.scale;
    floatv move = g;
    if (method == METHOD_NESTEROV) {
        VECTOR(m) = h.momentum * VECTOR(m) + g;
        move += h.momentum * VECTOR(m);
    } else if (method != METHOD_SGD) {
        const floatv square = VECTOR(v) + (method == METHOD_ADAGRAD ? g * g : h.forget2 * (g * g - VECTOR(v)));
        VECTOR(v) = square;
        if (method == METHOD_ADAM) {
            VECTOR(m) += h.forget1 * (g - VECTOR(m));
            move = VECTOR(m) * h.unbias1;
        }
        if (method == METHOD_ADADELTA) {
            move *= sqrt((VECTOR(m) + h.epsilon) / (square + h.epsilon));
            VECTOR(m) += h.forget2 * (move * move - VECTOR(m));
        } else {
            move /= sqrt(square * h.unbias2) + h.epsilon;
        }
    }
    VECTOR(values) += h.rate * rate * move;
    VECTOR(updates) = SELECT(method == METHOD_SGD, h.momentum * sum, 0.0f);
}

kernel void update(
    OUT values, OUT updates, OUT m, OUT v, global const Hyperparameters *h, int count, float rate, float decay,
    int method)
{
    ELEMENTWISE(i, count);
    update_vector(values + i, updates + i, m + i, v + i, *h, rate, decay, method);
}

// All the parameters of an arena at once. Each starts on a page of ARENA_PAGE floats, at the same place in the four
// arrays. Its last vector may reach into the zeros that follow it.
typedef struct { int start, count; float rate, decay; } Page;

kernel void update_arena(
    OUT values, OUT updates, OUT m, OUT v, global const Hyperparameters *h, global const Page *pages, int count,
    int method)
{
    ELEMENTWISE(i, count * ARENA_PAGE);
    const Page page = pages[i / ARENA_PAGE];
    if (i % ARENA_PAGE < page.count) {
        const int at = page.start + i % ARENA_PAGE;
        update_vector(values + at, updates + at, m + at, v + at, *h, page.rate, page.decay, method);
    }
}
