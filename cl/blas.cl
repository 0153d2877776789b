// Passes that move or add floats.

kernel void fill(OUT y, int count, float value)
{
    EACH(i, count);
    y[i] = value;
}

int place(View v, Shape at) { return v.start + at.n * v.image + at.h * v.row + at.w * v.pixel + at.c; }

kernel void copy(IN x, OUT y, View source, View target, Shape block, float scale, float keep, float shift)
{
    EACH(i, size_of(block));
    const Shape at = locate(i, block);
    const float value = scale * x[place(source, at)] + shift;
    y += place(target, at);
    *y = keep != 0.0f ? value + keep * *y : value;
}

kernel void multiply(IN x, IN factors, OUT y, Shape shape, View view, int spread, int add)
{
    EACH(i, size_of(shape));
    const Shape at = locate(i, shape);
    put(y + i, x[i] * factors[place(view, at) - spread * at.c], add);
}

kernel void transpose(IN x, OUT y, int count, int rows, int columns, int add)
{
    EACH(i, count * rows * columns);
    const int line = i / rows, matrix = line / columns;
    put(y + i, x[(matrix * rows + i - line * rows) * columns + line - matrix * columns], add);
}

// One level of a reduction: each `fan` consecutive rows of partial[parts][count] become one row of y.
kernel void sum_parts(IN partial, OUT y, int parts, int count, int fan, int add)
{
    EACH(i, (parts + fan - 1) / fan * count);
    const int row = i / count, column = i - row * count;
    float total = 0.0f;
    for (int part = row * fan; part < min(parts, (row + 1) * fan); part++)
        total += partial[part * count + column];
    put(y + i, total, add);
}

// Arithmetic that touches no memory, to measure the device's peak: 64 multiplications a round.
kernel void spin(OUT x, int count, int rounds)
{
    EACH(i, count);
    const float factor = x[0];
    float16 a = i + (float16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), b = a + 16, c = a + 32, d = a + 48;
    for (int round = 0; round < rounds; round++) {
        a = a * factor + factor;
        b = b * factor + factor;
        c = c * factor + factor;
        d = d * factor + factor;
    }
    if (any(a + b + c + d < 0.0f))  // never, but the compiler cannot know
        x[1] = 0.0f;
}
