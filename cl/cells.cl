// One time step of an LSTM or a GRU, after its matrix products. A work-item takes one value of the state.

// The state is [rows][size] and the gates are [rows][count][size]. Returns where the first gate of value i lies.
static int first_gate(int i, int size, int count) { return i + i / size * (count - 1) * size; }

kernel void lstm(IN gates, IN old_c, OUT c, OUT h, int rows, int size)
{
    ELEMENTWISE(i, rows * size);
    const int at = first_gate(i, size, 4);
    const float cell = logistic(gates[at]) * old_c[i] + logistic(gates[at + size]) * tanh(gates[at + 2 * size]);
    c[i] = cell;
    h[i] = logistic(gates[at + 3 * size]) * tanh(cell);
}

kernel void lstm_backward(IN gates, IN old_c, IN c, IN h_delta, OUT c_delta, OUT gates_delta, int rows, int size)
{
    ELEMENTWISE(i, rows * size);
    const int at = first_gate(i, size, 4);
    const float f = logistic(gates[at]);
    const float in = logistic(gates[at + size]);
    const float g = tanh(gates[at + 2 * size]);
    const float o = logistic(gates[at + 3 * size]);
    const float t = tanh(c[i]);
    const float d = c_delta[i] + h_delta[i] * o * (1.0f - t * t);
    gates_delta[at] = d * old_c[i] * f * (1.0f - f);
    gates_delta[at + size] = d * g * in * (1.0f - in);
    gates_delta[at + 2 * size] = d * in * (1.0f - g * g);
    gates_delta[at + 3 * size] = h_delta[i] * t * o * (1.0f - o);
    c_delta[i] = d * f;
}

kernel void gru_reset(IN gates, IN old_h, OUT reset, int rows, int size)
{
    ELEMENTWISE(i, rows * size);
    const int at = first_gate(i, size, 2);
    reset[i] = logistic(gates[at + size]) * old_h[i];
}

kernel void gru_reset_backward(IN gates, IN old_h, IN delta, OUT gates_delta, OUT h_delta, int rows, int size)
{
    ELEMENTWISE(i, rows * size);
    const int at = first_gate(i, size, 2);
    const float r = logistic(gates[at + size]);
    gates_delta[at + size] = delta[i] * old_h[i] * r * (1.0f - r);
    h_delta[i] += delta[i] * r;
}

kernel void gru(IN gates, IN candidate, IN old_h, OUT h, int rows, int size, int hyperbolic)
{
    ELEMENTWISE(i, rows * size);
    const int at = first_gate(i, size, 2);
    const float n = activation_of(candidate[i], hyperbolic ? ACTIVATION_TANH : ACTIVATION_LOGISTIC).value;
    h[i] = n + logistic(gates[at]) * (old_h[i] - n);
}

kernel void gru_backward(
    IN gates, IN candidate, IN old_h, OUT h_delta, OUT gates_delta, OUT candidate_delta, int rows, int size,
    int hyperbolic)
{
    ELEMENTWISE(i, rows * size);
    const int at = first_gate(i, size, 2);
    const Activated n = activation_of(candidate[i], hyperbolic ? ACTIVATION_TANH : ACTIVATION_LOGISTIC);
    const float z = logistic(gates[at]);
    const float d = h_delta[i];
    gates_delta[at] = d * (old_h[i] - n.value) * z * (1.0f - z);
    candidate_delta[i] = d * (1.0f - z) * n.slope;
    h_delta[i] = d * z;
}
