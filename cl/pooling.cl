// Max and average pooling.

#define INDEXES(at) (*(global Ints *)(indexes + (at)))

kernel void maxpool(IN x, OUT y, global int *indexes, int keep, Shape input, Shape output, Window win)
{
    EACH(i, size_of(output));
    const Shape at = locate(i, output);
    const int top = at.h * win.stride_y - win.pad, left = at.w * win.stride_x - win.pad;
    Real best = -INFINITY;
    Ints index = max(0, -top) * win.size + max(0, -left);
    for (int ky = max(0, -top); ky < min(win.size, input.h - top); ky++)
        for (int kx = max(0, -left); kx < min(win.size, input.w - left); kx++) {
            const Real value = AT(x + index_of(input, at.n, top + ky, left + kx, at.c));
            index = value > best ? (Ints)(ky * win.size + kx) : index;
            best = value > best ? value : best;
        }
    AT(y + i) = best;
    if (keep)
        INDEXES(i) = index;
}

// Each input cell asks the windows that cover it whether it won, so no two work-items write one cell.
kernel void maxpool_backward(
    IN delta, global const int *indexes, OUT x_delta, Shape input, Shape output, Window win, int add)
{
    EACH(i, size_of(input));
    const Shape at = locate(i, input);
    const int y = at.h + win.pad, x = at.w + win.pad;
    Real total = 0.0f;
    for (int row = min(output.h - 1, y / win.stride_y); row >= 0 && y - row * win.stride_y < win.size; row--)
        for (int col = min(output.w - 1, x / win.stride_x); col >= 0 && x - col * win.stride_x < win.size; col--) {
            const int o = index_of(output, at.n, row, col, at.c);
            const int cell = (y - row * win.stride_y) * win.size + x - col * win.stride_x;
            total += PICK(INDEXES(o) == cell, AT(delta + o), 0.0f);
        }
    put(x_delta + i, total, add);
}

kernel void avgpool(IN x, OUT y, Shape shape, int members)
{
    TEAM(i, shape.n * shape.c);
    const int pixels = shape.h * shape.w;
    x += i / shape.c * pixels * shape.c + i % shape.c;
    Real total = 0.0f;
    SHARE(pixel, pixels) total += AT(x + pixel * shape.c);
    total = TEAM_SUM(total);
    if (leader)
        AT(y + i) = total / (float)pixels;
}
