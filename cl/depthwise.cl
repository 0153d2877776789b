// Convolution with one filter per channel.

kernel void depthwise(IN x, IN weights, OUT y, Conv conv, NEURONS)
{
    EACH(i, size_of(conv.output));
    const Window win = conv.window;
    const Shape at = locate(i, conv.output), in = conv.input;
    float total = 0.0f;
    for (int ky = 0; ky < win.size; ky++)
        for (int kx = 0; kx < win.size; kx++) {
            const int row = cell_input(at.h, ky, win.stride_y, win, in.h);
            const int column = cell_input(at.w, kx, win.stride_x, win, in.w);
            if (row >= 0 && column >= 0)
                total += x[index_of(in, at.n, row, column, at.c)] * weights[(ky * win.size + kx) * in.c + at.c];
        }
    y[i] = activation ? NEURON(total, at.c).x : total;
}

kernel void depthwise_backward(IN delta, IN weights, OUT x_delta, Conv conv, int add)
{
    EACH(i, size_of(conv.input));
    const Window win = conv.window;
    const Shape at = locate(i, conv.input), out = conv.output;
    float total = 0.0f;
    for (int ky = 0; ky < win.size; ky++)
        for (int kx = 0; kx < win.size; kx++) {
            const int row = cell_output(at.h, ky, win.stride_y, win, out.h);
            const int column = cell_output(at.w, kx, win.stride_x, win, out.w);
            if (row >= 0 && column >= 0)
                total += delta[index_of(out, at.n, row, column, at.c)] * weights[(ky * win.size + kx) * out.c + at.c];
        }
    put(x_delta + i, total, add);
}

// Leaves partial[parts][size][size][channels]. A part is every `parts`-th line of the output.
kernel void depthwise_updates(IN x, IN delta, OUT partial, Conv conv, int parts)
{
    const Window win = conv.window;
    const Shape in = conv.input, out = conv.output, cells = {parts, win.size, win.size, in.c};
    EACH(i, size_of(cells));
    const Shape at = locate(i, cells);
    float total = 0.0f;
    for (int line = at.n; line < out.n * out.h; line += parts) {
        const int row = cell_input(line % out.h, at.h, win.stride_y, win, in.h);
        for (int o = 0; o < out.w && row >= 0; o++) {
            const int column = cell_input(o, at.w, win.stride_x, win, in.w);
            if (column >= 0)
                total += x[index_of(in, line / out.h, row, column, at.c)] * delta[(line * out.w + o) * out.c + at.c];
        }
    }
    partial[i] = total;
}
