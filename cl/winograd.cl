// Winograd's transforms, Y = M X M', between overlapping squares of an image and tiles[tile][y][x][channel].
// The host defines M as MATRIX[OUTS][INS], and GATHERS if the result goes to the image. `target` is the image's view.

typedef struct { int first, count, down, across, step, pad_y, pad_x; } Tiling;

static void apply(const Real *x, Real *y)
{
    const float matrix[OUTS][INS] = MATRIX;
    FOR(i, OUTS) {
        y[i] = -0.0f;  // adding to this, unlike to 0, is no operation
        FOR(j, INS) if (matrix[i][j] != 0.0f) y[i] += matrix[i][j] * x[j];
    }
}

kernel void transform(IN x, OUT y, Shape image, Tiling t, FINISH)
{
    EACH(i, t.count * image.c);
    const int tile = i / image.c, c = i - tile * image.c, line = (t.first + tile) / t.across, n = line / t.down;
    const int top = (line - n * t.down) * t.step - t.pad_y, left = (t.first + tile - line * t.across) * t.step - t.pad_x;
    const int corner = place(target, n, top, left, c);
    #define THERE inside(image, top + v, left + u)
    #define PIXEL (corner + v * target.row + u * target.pixel)
    #define POINT(side) (((tile * (side) + v) * (side) + u) * image.c + c)
    Real before[INS], between[INS][OUTS], after[OUTS][OUTS];
    FOR(v, INS) {
        FOR(u, INS) before[u] = GATHERS ? AT(x + POINT(INS)) : THERE ? AT(x + PIXEL) : (Real)(0.0f);
        apply(before, between[v]);
    }
    FOR(u, OUTS) {
        FOR(v, INS) before[v] = between[v][u];
        apply(before, after[u]);
    }
    if (GATHERS && activation)
        FOR(v, OUTS) FOR(u, OUTS) after[u][v] = FIRE(after[u][v], c);
    if (GATHERS && second)
        FOR(v, OUTS) FOR(u, OUTS) if (THERE) after[u][v] = join(after[u][v], other + PIXEL, WIDTH, second);
    FOR(v, OUTS) FOR(u, OUTS) if (!GATHERS || THERE) AT(y + (GATHERS ? PIXEL : POINT(OUTS))) = after[u][v];
}
