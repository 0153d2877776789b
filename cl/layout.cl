// Rearranging arrays, a float at a time.

kernel void unpack(global const uchar *x, OUT y, int count)
{
    EACH(i, count);
    y[i] = x[i] / 255.0f;
}

kernel void transpose(IN x, OUT y, int count, int rows, int columns, int add)
{
    EACH(i, count * rows * columns);
    const int line = i / rows, matrix = line / columns;
    put(y + i, x[(matrix * rows + i - line * rows) * columns + line - matrix * columns], add);
}

// The weights of a backward pass, y[ky][kx][filter of a group][channel]. `cells` views the taps that it uses, last first.
kernel void flip(IN weights, OUT y, View cells, Shape flipped, int groups)
{
    EACH(i, size_of(flipped));
    const Shape at = locate(i, flipped);
    const int group = at.c / (flipped.c / groups), channel = at.c - group * (flipped.c / groups);
    y[i] = weights[place(cells, at.n, at.h, channel, group * flipped.w + at.w)];
}
