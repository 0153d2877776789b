// Winograd's transforms, Y = M X M', between square tiles of an image and SIDE x SIDE points for each of them. See
// darknet_py/device/toom_cook.py. The weights count as one small image for each input channel, with a single tile.
//
// A work-item takes one vector of channels of one tile. The host defines the matrices, so that their zeros and ones
// cost nothing: FIRST_MATRIX[SIDE][FIRST_SIDE] and SECOND_MATRIX[SIDE][SECOND_SIDE] lead to the points, and
// BACK_MATRIX[BACK_SIDE][SIDE] from them.

typedef struct {
    Shape image;
    int first, tiles;  // those that this launch takes
    int rows, columns;  // of tiles on each image
    int step, pad_y, pad_x;  // tile (i, j) starts at pixel (i * step - pad_y, j * step - pad_x)
    int tile_stride, point_stride;  // channel c of a point of a tile is at tile * tile_stride + point * point_stride + c
} TileRange;

typedef struct { int n, top, left, c, points; } TileOrigin;  // in the image, and the offset of its first point

static TileOrigin tile_origin(int i, TileRange t)
{
    const int tile = i / t.image.c;
    const int c = i - tile * t.image.c;
    const int line = (t.first + tile) / t.columns;
    const int n = line / t.rows;
    const int top = (line - n * t.rows) * t.step - t.pad_y;
    const int left = (t.first + tile - line * t.columns) * t.step - t.pad_x;
    const TileOrigin origin = {n, top, left, c, tile * t.tile_stride + c};
    return origin;
}

// y[OUTS][OUTS] += M X M', where `element` is X[v][u]. X goes by a row at a time, so only y need stay in registers.
#define ADD_TRANSFORM(y, MATRIX, OUTS, INS, element) { \
    const float matrix[OUTS][INS] = MATRIX; \
    UNROLLED(v, INS) { \
        floatv line[INS]; \
        UNROLLED(u, INS) line[u] = element; \
        UNROLLED(j, OUTS) { \
            floatv along = NOTHING; \
            UNROLLED(u, INS) if (matrix[j][u] != 0.0f) along += matrix[j][u] * line[u]; \
            UNROLLED(k, OUTS) if (matrix[k][v] != 0.0f) y[k][j] += matrix[k][v] * along; \
        } \
    } \
}
#define NOTHING (-0.0f)  // adding to this, unlike to 0, is no operation
#define EACH_CELL(side) UNROLLED(v, side) UNROLLED(u, side)

static floatv or_zero(bool wanted, floatv value) { return wanted ? value : (floatv)(0.0f); }

// A vector whose floats lie `stride` apart.
static floatv gather(IN x, int stride)
{
#if WIDTH == 1
    return *x;
#else
    float lanes[WIDTH];
    UNROLLED(lane, WIDTH) lanes[lane] = x[lane * stride];
    return PASTE(vload, WIDTH)(0, lanes);
#endif
}

// The maximum of the 2x2 square that starts at x.
static floatv pool_2x2(IN x, int row, int pixel)
{
    return fmax(fmax(VECTOR(x), VECTOR(x + pixel)), fmax(VECTOR(x + row), VECTOR(x + row + pixel)));
}

// Both operands of the GEMM in one launch: the input, then the weights or the output's delta. Either may have no tiles.
// With TRANSPOSED, the second's channels lie `channel_stride` apart, as the weights' do when seen from the backward pass.
// With POOLED, the input is the 2x2 maxpool of an array, of which `x_view` views every other row and column.
#ifdef FIRST_MATRIX
kernel void winograd_operands(
    IN x, OUT x_points, View x_view, TileRange first, IN w, OUT w_points, View w_view, TileRange second, int channel_stride)
{
    const int first_count = first.tiles * first.image.c;
    ELEMENTWISE(i, first_count + second.tiles * second.image.c);
    floatv points[SIDE][SIDE];
    EACH_CELL(SIDE) points[v][u] = NOTHING;
    // A cell in the padding loads the array's first vector and drops it. Branching around the load costs registers.
    #define INSIDE(t) inside(t.image, at.top + v, at.left + u)
    #define CELL_OFFSET(t, view) (INSIDE(t) ? corner + v * view.row + u * view.pixel : 0)
    #define CELL(t, value) or_zero(INSIDE(t), value)
    if (i < first_count) {
        const TileOrigin at = tile_origin(i, first);
        const int corner = offset_in(x_view, at.n, at.top, at.left, at.c);
        #define X_AT (x + CELL_OFFSET(first, x_view))
        #define X_CELL CELL(first, POOLED ? pool_2x2(X_AT, x_view.row / 2, x_view.pixel / 2) : VECTOR(X_AT))
        ADD_TRANSFORM(points, FIRST_MATRIX, SIDE, FIRST_SIDE, X_CELL)
        EACH_CELL(SIDE) VECTOR(x_points + (at.points + (v * SIDE + u) * first.point_stride)) = points[v][u];
    } else {
        const TileOrigin at = tile_origin(i - first_count, second);
        const int corner = offset_in(w_view, at.n, at.top, at.left, at.c * channel_stride);
        #define W_AT (w + CELL_OFFSET(second, w_view))
        #define W_CELL CELL(second, TRANSPOSED ? gather(W_AT, channel_stride) : VECTOR(W_AT))
        ADD_TRANSFORM(points, SECOND_MATRIX, SIDE, SECOND_SIDE, W_CELL)
        EACH_CELL(SIDE) VECTOR(w_points + (at.points + (v * SIDE + u) * second.point_stride)) = points[v][u];
    }
}
#endif

// From the GEMM's result to the output, or to the weights' delta. With SPLIT, the result comes in `parts`, `part_size`
// floats apart, which are added on the way.
#ifdef BACK_MATRIX
kernel void winograd_result(IN points, OUT y, TileRange t, int parts, int part_size, EPILOGUE_PARAMETERS)
{
    ELEMENTWISE(i, t.tiles * t.image.c);
    const TileOrigin at = tile_origin(i, t);
    floatv cells[BACK_SIDE][BACK_SIDE];
    EACH_CELL(BACK_SIDE) cells[v][u] = NOTHING;
    #pragma unroll 1
    for (int part = 0; part < (SPLIT ? parts : 1); part++) {
        const int first = at.points + part * part_size;
        ADD_TRANSFORM(cells, BACK_MATRIX, BACK_SIDE, SIDE, VECTOR(points + (first + (v * SIDE + u) * t.point_stride)))
    }
    const int corner = offset_in(target, at.n, at.top, at.left, at.c);
    #define EACH_CELL_INSIDE EACH_CELL(BACK_SIDE) if (inside(t.image, at.top + v, at.left + u))
    #define OFFSET (corner + v * target.row + u * target.pixel)
    if (activation)
        EACH_CELL(BACK_SIDE) cells[v][u] = BIAS_ACTIVATE(cells[v][u], at.c);
    if (residual_activation)
        EACH_CELL_INSIDE cells[v][u] = add_residual(cells[v][u], residual + OFFSET, WIDTH, residual_activation);
    EACH_CELL_INSIDE store(cells[v][u], y + OFFSET, WIDTH);
}
#endif
