// Max and average pooling.

kernel void maxpool(IN x, OUT y, global int *indexes, int keep, Shape input, Shape output, Window win)
{
    EACH(i, size_of(output));
    const Shape at = locate(i, output);
    const int top = at.h * win.stride_y - win.pad, left = at.w * win.stride_x - win.pad;
    float best = -INFINITY;
    int index = max(0, -top) * win.size + max(0, -left);
    for (int ky = max(0, -top); ky < min(win.size, input.h - top); ky++)
        for (int kx = max(0, -left); kx < min(win.size, input.w - left); kx++) {
            const float value = x[index_of(input, at.n, top + ky, left + kx, at.c)];
            if (value > best) {
                best = value;
                index = ky * win.size + kx;
            }
        }
    y[i] = best;
    if (keep)
        indexes[i] = index;
}

// Each input cell asks the windows that cover it whether it won, so no two work-items write one cell.
kernel void maxpool_backward(
    IN delta, global const int *indexes, OUT x_delta, Shape input, Shape output, Window win, int add)
{
    EACH(i, size_of(input));
    const Shape at = locate(i, input);
    const int y = at.h + win.pad, x = at.w + win.pad;
    float total = 0.0f;
    for (int row = min(output.h - 1, y / win.stride_y); row >= 0 && y - row * win.stride_y < win.size; row--)
        for (int col = min(output.w - 1, x / win.stride_x); col >= 0 && x - col * win.stride_x < win.size; col--) {
            const int o = index_of(output, at.n, row, col, at.c);
            if (indexes[o] == (y - row * win.stride_y) * win.size + x - col * win.stride_x)
                total += delta[o];
        }
    put(x_delta + i, total, add);
}

kernel void avgpool(IN x, OUT y, Shape shape)
{
    EACH(i, shape.n * shape.c);
    float total = 0.0f;
    for (int row = 0; row < shape.h; row++) {  // a sum of row sums rounds less than one long sum
        float line = 0.0f;
        for (int column = 0; column < shape.w; column++)
            line += x[index_of(shape, i / shape.c, row, column, i % shape.c)];
        total += line;
    }
    y[i] = total / (shape.h * shape.w);
}
