// Convolutions and connected layers as one tiled matrix product, C[rows][columns] = A[rows][depth] B[depth][columns].
// A is a matrix of patches that never exists: tiles of it are gathered from the image.
//
//   UPDATES   rows           depth          columns   B
//   0         output pixel   cell, channel  filter    the weights
//   1         cell, channel  output pixel   filter    the output's delta
//
// The host defines the tile. A work-group computes ROWS x COLUMNS of C, and each of its work-items keeps ITEM_ROWS x
// ITEM_VECTORS Reals of that in registers. A and B pass through local memory DEPTH steps at a time, in STAGES buffers.
// With no stages they are read in place. GATHER channels are read from the image at once.

#define ACROSS (COLUMNS / (ITEM_VECTORS * WIDTH))
#define ITEMS (ROWS / ITEM_ROWS * ACROSS)
#define SKEW 4  // floats after each line of A's tile, so that a column's stores fall in different banks
#define A_LINE ((UPDATES ? ROWS : DEPTH) / GATHER)  // work-items that fetch one pixel's part of a tile
#define A_COUNT (ROWS * DEPTH / GATHER / ITEMS)  // fetches by each
#define B_LINE (COLUMNS / WIDTH)
#define B_COUNT (DEPTH * B_LINE / ITEMS)
#define EACH_SUM FOR(i, ITEM_ROWS) FOR(j, ITEM_VECTORS)

// A pixel (n, y, x) or a cell (ky, kx, channel) is a number of three digits, so that stepping it needs no division.
static int3 digits(int i, int2 base)
{
    const int upper = i / base.s1, first = upper / base.s0;
    return (int3)(first, upper - first * base.s0, i - upper * base.s1);
}

static int3 advance(int3 at, int3 step, int2 base)
{
    at += step;
    at += at.s2 >= base.s1 ? (int3)(0, 1, -base.s1) : (int3)(0);
    return at + (at.s1 >= base.s0 ? (int3)(1, -base.s0, 0) : (int3)(0));
}

// Where an element of A lies in the image. -1 in the padding, and past the end of A.
static int patch(Patches p, int3 pixel, int3 cell)
{
    const int y = tap(p.y, pixel.s1, cell.s0), x = tap(p.x, pixel.s2, cell.s1);
    const bool there = inside(p.input, y, x) & (pixel.s0 < p.input.n) & (cell.s0 < p.y.taps);
    return there ? index_of(p.input, pixel.s0, y, x, cell.s2) : -1;
}

// When there are too few tiles to fill the device, the depth is cut into splits, each `span` long and with a C of its
// own. The range is one-dimensional: columns of tiles, then rows, then groups, then splits.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void product(IN a, IN b, OUT c, IN zeros, Patches p, int rows, int columns, int depth, int span, FINISH)
{
    const int item = get_local_id(0), across = (columns + COLUMNS - 1) / COLUMNS, down = (rows + ROWS - 1) / ROWS;
    const int tile = get_group_id(0), top = tile / across % down * ROWS, left = tile % across * COLUMNS;
    const int group = tile / (across * down) % p.groups, split = tile / (across * down * p.groups);
    const int first = split * span, last = first + min(span, depth - first), channels = p.input.c / p.groups;
    const int row = top + item / ACROSS * ITEM_ROWS, edge = (columns - 1) / WIDTH * WIDTH;
    const int2 pixel_base = (int2)(p.output.h, p.output.w), cell_base = (int2)(p.x.taps, channels);
    #define COLUMN(j) (left + ((j) * ACROSS + item % ACROSS) * WIDTH)
    a += group * channels;
    b += group * columns;
    Real sums[ITEM_ROWS][ITEM_VECTORS];
    EACH_SUM sums[i][j] = 0.0f;

#if STAGES == 0
    int3 pixels[ITEM_ROWS], cell = digits(first, cell_base);
    FOR(i, ITEM_ROWS) pixels[i] = i ? advance(pixels[i - 1], (int3)(0, 0, 1), pixel_base) : digits(row, pixel_base);
    b += first * p.output.c;
    for (int start = first; start < last; cell = advance((int3)(cell.s01, 0), (int3)(0, 1, 0), cell_base)) {
        const int run = min(last - start, channels - cell.s2);
        IN lines[ITEM_ROWS];
        FOR(i, ITEM_ROWS) {
            const int at = patch(p, pixels[i], cell);
            lines[i] = at < 0 ? zeros : a + at;
        }
        #pragma unroll DEPTH
        for (int step = 0; step < run; step++, b += p.output.c) {
            Real line[ITEM_VECTORS];
            FOR(j, ITEM_VECTORS) line[j] = LOAD(b + min(COLUMN(j), edge));
            EACH_SUM sums[i][j] += lines[i][step] * line[j];
        }
        start += run;
    }
#else
    local float a_tile[STAGES][DEPTH][ROWS + SKEW] __attribute__((aligned(16)));
    local Real b_tile[STAGES][DEPTH][B_LINE];
    // Neighbouring work-items fetch neighbouring channels. Each has one cell and several pixels.
    const int own_cell = item % A_LINE * GATHER, own_pixel = item / A_LINE;
    const int3 stride = digits(DEPTH, UPDATES ? pixel_base : cell_base);
    int3 pixels[A_COUNT], cell = digits((UPDATES ? top : first) + own_cell, cell_base);
    FOR(i, A_COUNT) pixels[i] = digits((UPDATES ? first : top) + own_pixel + i * (ITEMS / A_LINE), pixel_base);
    b += min(left + item % B_LINE * WIDTH, edge);

    // Each round fetches a tile into registers, and multiplies the one before while that is on its way.
    for (int start = first, stage = 0; start - DEPTH < last; start += DEPTH) {
        float a_next[A_COUNT][GATHER];
        Real b_next[B_COUNT];
        FOR(i, A_COUNT) {
            const int at = patch(p, pixels[i], cell);
#if GATHER == 4
            vstore4(at < 0 ? (float4)(0.0f) : *(global const float4 *)(a + at), 0, a_next[i]);
#else
            a_next[i][0] = at < 0 ? 0.0f : a[at];
#endif
            pixels[i] = UPDATES ? advance(pixels[i], stride, pixel_base) : pixels[i];
        }
        cell = UPDATES ? cell : advance(cell, stride, cell_base);
        FOR(i, B_COUNT) {
            const int line = start + item / B_LINE + i * (ITEMS / B_LINE);
            b_next[i] = line < last ? LOAD(b + line * p.output.c) : (Real)(0.0f);
        }
        if (start > first)
            FOR(step, DEPTH) {
                float factors[ITEM_ROWS];
                FOR(i, ITEM_ROWS / 4)
                    vstore4(((local float4 *)a_tile[stage][step])[item / ACROSS * (ITEM_ROWS / 4) + i], i, factors);
                FOR(j, ITEM_VECTORS) {
                    const Real line = b_tile[stage][step][j * ACROSS + item % ACROSS];
                    FOR(i, ITEM_ROWS) sums[i][j] += factors[i] * line;
                }
            }
#if STAGES == 1
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        stage = STAGES - 1 - stage;
        FOR(i, A_COUNT) FOR(lane, GATHER) {
            const int pixel = own_pixel + i * (ITEMS / A_LINE);
            a_tile[stage][UPDATES ? pixel : own_cell + lane][UPDATES ? own_cell + lane : pixel] = a_next[i][lane];
        }
        FOR(i, B_COUNT) b_tile[stage][item / B_LINE + i * (ITEMS / B_LINE)][item % B_LINE] = b_next[i];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#endif

    const int2 base = UPDATES ? cell_base : pixel_base;
    int3 at = digits(row, base);
    int places[ITEM_ROWS];
    FOR(i, ITEM_ROWS) {
        places[i] = place(target, at.s0, at.s1, at.s2, split * rows * p.output.c + group * columns);
        at = advance(at, (int3)(0, 0, 1), base);
    }
    if (activation)
        EACH_SUM sums[i][j] = FIRE(sums[i][j], group * columns + min(COLUMN(j), edge));
    if (second)
        EACH_SUM if (row + i < rows && COLUMN(j) < columns)
            sums[i][j] = join(sums[i][j], other + places[i] + COLUMN(j), columns - COLUMN(j), second);
    EACH_SUM if (row + i < rows && COLUMN(j) < columns)
        leave(sums[i][j], c + places[i] + COLUMN(j), columns - COLUMN(j));
}
