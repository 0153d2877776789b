// A weight update, in one pass over memory. See Step and Method in darknet_py/device.py.

typedef struct { float rate, decay, scale, momentum, forget1, forget2, epsilon, unbias1, unbias2; } Step;

kernel void update(
    OUT values, OUT updates, OUT m, OUT v, global const Step *step, int count, float rate, float decay, int method)
{
    EACH(i, count);
    const Step s = *step;
    const Real sum = AT(updates + i) - s.decay * decay * AT(values + i), g = sum * s.scale;
    Real move = g;
    if (method == METHOD_NESTEROV) {
        AT(m + i) = s.momentum * AT(m + i) + g;
        move += s.momentum * AT(m + i);
    } else if (method != METHOD_SGD) {
        const Real square = AT(v + i) += method == METHOD_ADAGRAD ? g * g : s.forget2 * (g * g - AT(v + i));
        if (method == METHOD_ADAM)
            move = (AT(m + i) += s.forget1 * (g - AT(m + i))) * s.unbias1;
        if (method == METHOD_ADADELTA) {
            move *= sqrt((AT(m + i) + s.epsilon) / (square + s.epsilon));
            AT(m + i) += s.forget2 * (move * move - AT(m + i));
        } else {
            move /= sqrt(square * s.unbias2) + s.epsilon;
        }
    }
    AT(values + i) += s.rate * rate * move;
    AT(updates + i) = PICK(method == METHOD_SGD, s.momentum * sum, 0.0f);
}
