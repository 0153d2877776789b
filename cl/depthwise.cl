// Convolution with one filter per channel.

kernel void depthwise(IN x, IN weights, OUT y, Patches p, FINISH)
{
    EACH(i, size_of(p.output));
    const Shape at = locate(i, p.output);
    Real total = 0.0f;
    for (int ky = 0; ky < p.y.taps; ky++)
        for (int kx = 0; kx < p.x.taps; kx++) {
            const int row = tap(p.y, at.h, ky), column = tap(p.x, at.w, kx);
            if (inside(p.input, row, column))
                total += AT(x + index_of(p.input, at.n, row, column, at.c))
                       * AT(weights + (ky * p.x.taps + kx) * p.input.c + at.c);
        }
    FINISHED(total, y, at);
}

// Leaves partial[parts][ky][kx][channels]. A part is every `parts`-th line of the output.
kernel void depthwise_updates(IN x, IN delta, OUT partial, Patches p, int parts)
{
    const Shape in = p.input, out = p.output, cells = {parts, p.y.taps, p.x.taps, in.c};
    EACH(i, size_of(cells));
    const Shape at = locate(i, cells);
    Real total = 0.0f;
    for (int line = at.n; line < out.n * out.h; line += parts) {
        const int n = line / out.h, row = tap(p.y, line - n * out.h, at.h);
        for (int o = 0; o < out.w; o++) {
            const int column = tap(p.x, o, at.w);
            if (inside(in, row, column))
                total += AT(x + index_of(in, n, row, column, at.c)) * AT(delta + (line * out.w + o) * out.c + at.c);
        }
    }
    AT(partial + i) = total;
}
