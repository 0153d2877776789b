// Passes that move or add floats.

kernel void fill(OUT y, int count, float value)
{
    EACH(i, count);
    AT(y + i) = value;
}

kernel void copy(IN x, OUT y, View source, View target, Shape block, float scale, float keep, float shift)
{
    EACH(i, size_of(block));
    const Shape at = locate(i, block);
    const Real value = scale * AT(x + place(source, at.n, at.h, at.w, at.c)) + shift;
    y += place(target, at.n, at.h, at.w, at.c);
    AT(y) = keep != 0.0f ? value + keep * AT(y) : value;
}

kernel void add(IN x, IN residual, OUT y, int count, int activation)
{
    EACH(i, count);
    AT(y + i) = ramp(AT(x + i) + AT(residual + i), activation).value;
}

kernel void multiply(IN x, IN factors, OUT y, Shape shape, View view, int spread, int add)
{
    EACH(i, size_of(shape));
    const Shape at = locate(i, shape);
    factors += place(view, at.n, at.h, at.w, 0);
    put(y + i, AT(x + i) * PICK(spread, *factors, AT(factors + at.c)), add);
}

// The second stage of a sum: of partial[parts][block].
kernel void sum_parts(IN partial, OUT y, int parts, Shape block, FINISH, int members)
{
    TEAM(i, size_of(block));
    Real total = 0.0f;
    SHARE(part, parts) total += AT(partial + part * size_of(block) + i);
    total = TEAM_SUM(total);
    if (leader)
        FINISHED(total, y, locate(i, block));
}
