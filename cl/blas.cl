// Kernels that move, add or multiply floats. All are bound by memory, so a work-item takes one vector.

kernel void fill(OUT y, int count, float value)
{
    ELEMENTWISE(i, count);
    VECTOR(y + i) = value;
}

kernel void clear_block(OUT y, View target, Shape block)
{
    ELEMENTWISE(i, size_of(block));
    const Shape at = coordinates(i, block);
    VECTOR(y + offset_in(target, at.n, at.h, at.w, at.c)) = 0.0f;
}

kernel void copy(IN x, OUT y, View source, View target, Shape block, float scale, float keep, float shift)
{
    ELEMENTWISE(i, size_of(block));
    const Shape at = coordinates(i, block);
    const floatv value = scale * VECTOR(x + offset_in(source, at.n, at.h, at.w, at.c)) + shift;
    y += offset_in(target, at.n, at.h, at.w, at.c);
    VECTOR(y) = keep != 0.0f ? value + keep * VECTOR(y) : value;
}

kernel void add(IN x, IN residual, OUT y, int count, int activation)
{
    ELEMENTWISE(i, count);
    VECTOR(y + i) = ramp(VECTOR(x + i) + VECTOR(residual + i), activation).value;
}

kernel void multiply(IN x, IN factors, OUT y, Shape shape, View view, int spread, int add)
{
    ELEMENTWISE(i, size_of(shape));
    const Shape at = coordinates(i, shape);
    factors += offset_in(view, at.n, at.h, at.w, 0);
    const floatv factor = SELECT(spread, *factors, VECTOR(factors + at.c));
    store_or_add(y + i, VECTOR(x + i) * factor, add);
}

// `copy` for several pairs of views in turn, such as the cells of an upsampled square. steps is [count][source's start,
// target's start]. The first step has `first_keep`. No two work-items may touch the same float of y.
kernel void copy_steps(
    IN x, OUT y, View source, View target, Shape block, global const int *steps, int count, float scale,
    float first_keep, float later_keep)
{
    ELEMENTWISE(i, size_of(block));
    const Shape at = coordinates(i, block);
    x += offset_in(source, at.n, at.h, at.w, at.c);
    y += offset_in(target, at.n, at.h, at.w, at.c);
    for (int step = 0; step < count; step++) {
        const floatv value = scale * VECTOR(x + steps[2 * step]);
        const float keep = step == 0 ? first_keep : later_keep;
        OUT to = y + steps[2 * step + 1];
        VECTOR(to) = keep != 0.0f ? value + keep * VECTOR(to) : value;
    }
}

// The second stage of a sum across work-groups: y = the epilogue of the sum of partial[parts][block].
kernel void sum_parts(IN partial, OUT y, int parts, Shape block, EPILOGUE_PARAMETERS, int reducers)
{
    REDUCTION(i, size_of(block));
    floatv total = 0.0f;
    FOR_OWN_TERMS(part, parts) total += VECTOR(partial + part * size_of(block) + i);
    total = REDUCE_SUM(total);
    if (stores)
        store_with_epilogue(total, y, coordinates(i, block), EPILOGUE_ARGUMENTS);
}
