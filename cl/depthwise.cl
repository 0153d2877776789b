// Convolution with one filter for each channel. The weights are [ky][kx][channels]. As a GEMM it would have a single
// column, so here a work-item takes one vector of channels instead.

kernel void depthwise(IN x, Channels x_at, IN weights, OUT y, Conv conv, EPILOGUE_PARAMETERS)
{
    ELEMENTWISE(i, size_of(conv.output));
    const Shape at = coordinates(i, conv.output);
    const int width = window_width(conv.window);
    floatv total = 0.0f;
    for (int ky = 0; ky < conv.window.size; ky++)
        for (int kx = 0; kx < width; kx++) {
            const int row = input_row(conv.window, at.h, ky);
            const int column = input_column(conv.window, at.w, kx);
            if (inside(conv.input, row, column))
                total += VECTOR(x + channel_at(x_at, pixel_of(conv.input, at.n, row, column), at.c))
                       * VECTOR(weights + (ky * width + kx) * conv.input.c + at.c);
        }
    store_with_epilogue(total, y, at, EPILOGUE_ARGUMENTS);
}

// Leaves partial[parts][ky][kx][channels], for sum_parts. A part is every `parts`-th line of the output.
kernel void depthwise_updates(IN x, Channels x_at, IN delta, Channels delta_at, OUT partial, Conv conv, int parts)
{
    const Shape out = conv.output;
    const Shape cells = {parts, conv.window.size, window_width(conv.window), out.c};
    ELEMENTWISE(i, size_of(cells));
    const Shape at = coordinates(i, cells);
    floatv total = 0.0f;
    for (int line = at.n; line < out.n * out.h; line += parts) {
        const int n = line / out.h;
        const int row = input_row(conv.window, line - n * out.h, at.h);
        for (int o = 0; o < out.w; o++) {
            const int column = input_column(conv.window, o, at.w);
            if (inside(conv.input, row, column))
                total += VECTOR(x + channel_at(x_at, pixel_of(conv.input, n, row, column), at.c))
                       * VECTOR(delta + channel_at(delta_at, line * out.w + o, at.c));
        }
    }
    VECTOR(partial + i) = total;
}
