// Weight updates, each in one pass over memory.

kernel void sgd(OUT values, OUT updates, int count, float rate, float decay, float momentum)
{
    EACH(i, count);
    const float move = updates[i] - decay * values[i];
    values[i] += rate * move;
    updates[i] = momentum * move;
}

// `forget` is 1 - beta, which the host rounds less.
kernel void adam(
    OUT values, OUT updates, OUT m, OUT v, int count, float rate, float decay,
    float forget1, float forget2, float epsilon, float unbias1, float unbias2)
{
    EACH(i, count);
    const float g = updates[i] - decay * values[i];
    m[i] += forget1 * (g - m[i]);
    v[i] += forget2 * (g * g - v[i]);
    values[i] += rate * m[i] * unbias1 / (sqrt(v[i] * unbias2) + epsilon);
    updates[i] = 0.0f;
}
