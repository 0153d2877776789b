// Functions that have numbers of their own.

kernel void function(
    IN x, IN values, int valued, OUT y, int count, int formula, float scale, float shift, float power, float factor,
    int slope, int add)
{
    EACH(i, count);
    const Real z = scale * AT(x + i) + shift;
    const float lower = power == 0.0f ? 0.0f : power - 1.0f;
    Real f;
    switch (formula) {
    case FORMULA_POWER: f = slope ? power * pow(z, (Real)(lower)) : pow(z, (Real)(power)); break;
    case FORMULA_EXP: f = exp(z); break;
    case FORMULA_LOG: f = slope ? 1.0f / z : log(z); break;
    case FORMULA_ABS: f = slope ? sign(z) : fabs(z); break;
    case FORMULA_SOFTPLUS: f = slope ? logistic(z) : fmax(z, 0.0f) + log1p(exp(-fabs(z))); break;
    default: f = PICK(z > 0.0f, slope ? 0.0f : 1.0f, 0.0f);
    }
    f *= slope ? factor * scale : factor;
    put(y + i, valued ? f * AT(values + i) : f, add);
}

kernel void prelu(IN x, IN slopes, IN values, OUT y, int count, int channels, int add)
{
    EACH(i, count);
    put(y + i, AT(values + i) * PICK(AT(x + i) > 0.0f, 1.0f, AT(slopes + i % channels)), add);
}
