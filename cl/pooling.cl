// Max and average pooling. A work-item takes one vector of channels of one pixel of the array that it writes.

#define INDEXES(at) (*(global intv *)(indexes + (at)))

kernel void maxpool(IN x, OUT y, global int *indexes, int keeps_indexes, Shape input, Shape output, Window win)
{
    ELEMENTWISE(i, size_of(output));
    const Shape at = coordinates(i, output);
    const int top = at.h * win.stride_y - win.pad;
    const int left = at.w * win.stride_x - win.pad;
    floatv best = -INFINITY;
    intv index = max(0, -top) * win.size + max(0, -left);
    for (int ky = max(0, -top); ky < min(win.size, input.h - top); ky++)
        for (int kx = max(0, -left); kx < min(win.size, input.w - left); kx++) {
            const floatv value = VECTOR(x + index_of(input, at.n, top + ky, left + kx, at.c));
            index = value > best ? (intv)(ky * win.size + kx) : index;
            best = value > best ? value : best;
        }
    VECTOR(y + i) = best;
    if (keeps_indexes)
        INDEXES(i) = index;
}

// Each input cell asks the windows that cover it whether it won, so no two work-items write one cell.
kernel void maxpool_backward(
    IN delta, global const int *indexes, OUT x_delta, Shape input, Shape output, Window win, int add)
{
    ELEMENTWISE(i, size_of(input));
    const Shape at = coordinates(i, input);
    const int y = at.h + win.pad;
    const int x = at.w + win.pad;
    floatv total = 0.0f;
    for (int row = min(output.h - 1, y / win.stride_y); row >= 0 && y - row * win.stride_y < win.size; row--)
        for (int col = min(output.w - 1, x / win.stride_x); col >= 0 && x - col * win.stride_x < win.size; col--) {
            const int o = index_of(output, at.n, row, col, at.c);
            const int cell = (y - row * win.stride_y) * win.size + x - col * win.stride_x;
            total += SELECT(INDEXES(o) == cell, VECTOR(delta + o), 0.0f);
        }
    store_or_add(x_delta + i, total, add);
}

kernel void avgpool(IN x, OUT y, Shape shape, int reducers)
{
    REDUCTION(i, shape.n * shape.c);
    const int pixels = shape.h * shape.w;
    x += i / shape.c * pixels * shape.c + i % shape.c;
    floatv total = 0.0f;
    FOR_OWN_TERMS(pixel, pixels) total += VECTOR(x + pixel * shape.c);
    total = REDUCE_SUM(total);
    if (stores)
        VECTOR(y + i) = total / (float)pixels;
}
