// Elementwise functions that have parameters, unlike the activations.

typedef struct { int formula; float scale, shift, power, factor; } Function;

kernel void function(IN x, IN values, int has_values, OUT y, int count, Function f, int slope, int add)
{
    ELEMENTWISE(i, count);
    const floatv z = f.scale * VECTOR(x + i) + f.shift;
    const float lower = f.power == 0.0f ? 0.0f : f.power - 1.0f;  // or the slope of z^0 would be 0 / 0 at 0
    floatv result;
    switch (f.formula) {
    case FORMULA_POWER: result = slope ? f.power * pow(z, (floatv)(lower)) : pow(z, (floatv)(f.power)); break;
    case FORMULA_EXP: result = exp(z); break;
    case FORMULA_LOG: result = slope ? 1.0f / z : log(z); break;
    case FORMULA_ABS: result = slope ? sign(z) : fabs(z); break;
    case FORMULA_SOFTPLUS: result = slope ? logistic(z) : fmax(z, 0.0f) + log1p(exp(-fabs(z))); break;
    default: result = SELECT(z > 0.0f, slope ? 0.0f : 1.0f, 0.0f);  // the step
    }
    result *= slope ? f.factor * f.scale : f.factor;
    store_or_add(y + i, has_values ? result * VECTOR(values + i) : result, add);
}

kernel void prelu(IN x, IN slopes, IN values, OUT y, int count, int channels, int add)
{
    ELEMENTWISE(i, count);
    store_or_add(y + i, VECTOR(values + i) * SELECT(VECTOR(x + i) > 0.0f, 1.0f, VECTOR(slopes + i % channels)), add);
}
