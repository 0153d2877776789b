// Convolutions and connected layers as one implicit GEMM: C[rows][columns] = A[rows][depth] B[depth][columns], for
// each group. A is the im2col matrix, which never exists: its tiles are gathered from the image.
//
//   UPDATES   rows                 depth                columns   B                    C
//   0         output pixel         (ky, kx, channel)    filter    the weights          the output
//   1         (ky, kx, channel)    output pixel         filter    the output's delta   the weights' delta
//
// The host defines the tile (see darknet_py/device/opencl/tiles.py):
//
//   ROWS, COLUMNS             of C, that one work-group computes
//   ITEM_ROWS, ITEM_VECTORS   of those, whose sums one work-item keeps in registers
//   DEPTH                     steps that are fetched at a time
//   STAGES                    buffers in local memory that A and B pass through. With 0 they are read in place
//   SUB_GROUP                 with no stages: the work-items of a sub-group, which share their loads of A. Or 0
//   GATHER                    channels that one load takes from the image
//
// Every tile adds the terms of a sum in the order of the depth, so all tiles give the same bits.

#define ITEMS_ACROSS (COLUMNS / (ITEM_VECTORS * WIDTH))
#define ITEMS (ROWS / ITEM_ROWS * ITEMS_ACROSS)
#define EACH_SUM UNROLLED(i, ITEM_ROWS) UNROLLED(j, ITEM_VECTORS)

// Channel c of group g of a pixel (or for the weights, of a step of the depth) is at start + pixel * pitch + g * group + c.
typedef struct { int start, pitch, group; } GroupStrides;

// A pixel (n, y, x) or a cell (ky, kx, channel) is a number of three digits, so that stepping it needs no division.
// `radix` has the bases of the lower two.
static int3 digits(int i, int2 radix)
{
    const int upper = i / radix.s1;
    const int first = upper / radix.s0;
    return (int3)(first, upper - first * radix.s0, i - upper * radix.s1);
}

static int3 advance(int3 at, int3 step, int2 radix)
{
    at += step;
    at += at.s2 >= radix.s1 ? (int3)(0, 1, -radix.s1) : (int3)(0);
    return at + (at.s1 >= radix.s0 ? (int3)(1, -radix.s0, 0) : (int3)(0));
}

// Where an element of A lies in the image. -1 in the padding, and past the end of A.
static int im2col(Conv conv, int pitch, int3 pixel, int3 cell)
{
    const int y = input_row(conv.window, pixel.s1, cell.s0);
    const int x = input_column(conv.window, pixel.s2, cell.s1);
    const bool exists = inside(conv.input, y, x) & (pixel.s0 < conv.input.n) & (cell.s0 < conv.window.size);
    return exists ? pixel_of(conv.input, pixel.s0, y, x) * pitch + cell.s2 : -1;
}

// Where a work-item's rows of C lie in a view, from `row` on.
static void find_rows(int offsets[ITEM_ROWS], View view, int row, int2 radix, int channel)
{
    int3 at = digits(row, radix);
    UNROLLED(i, ITEM_ROWS) {
        offsets[i] = offset_in(view, at.s0, at.s1, at.s2, channel);
        at = advance(at, (int3)(0, 0, 1), radix);
    }
}

// When there are too few tiles to fill the device, the depth is cut into splits, each `span` long and with a C of its
// own (split-K). Work-groups are numbered by column of tiles, then row, then group, then split. A long product is
// launched in pieces, of which this one starts at `first_tile`. `zeros` stands for the padding.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
#if SUB_GROUP
__attribute__((intel_reqd_sub_group_size(SUB_GROUP)))
#endif
void gemm(
    IN a, IN b, OUT c, IN zeros, Conv conv, GroupStrides a_strides, GroupStrides b_strides, int c_group, int rows, int columns,
    int depth, int span, EPILOGUE_PARAMETERS, int first_tile)
{
    const int item = get_local_id(0);
    const int tile = first_tile + get_group_id(0);
    const int tile_columns = (columns + COLUMNS - 1) / COLUMNS;
    const int tile_rows = (rows + ROWS - 1) / ROWS;
    const int top = tile / tile_columns % tile_rows * ROWS;
    const int left = tile % tile_columns * COLUMNS;
    const int group = tile / (tile_columns * tile_rows) % conv.groups;
    const int split = tile / (tile_columns * tile_rows * conv.groups);
    const int first = split * span;
    const int last = first + min(span, depth - first);
    const int channels = conv.input.c / conv.groups;
    const int2 pixel_radix = (int2)(conv.output.h, conv.output.w);
    const int2 cell_radix = (int2)(window_width(conv.window), channels);

    // A work-item has neighbouring rows. Its vectors lie apart, so that neighbouring work-items touch neighbouring ones.
    const int row = top + item / ITEMS_ACROSS * ITEM_ROWS;
    #define COLUMN(j) (left + ((j) * ITEMS_ACROSS + item % ITEMS_ACROSS) * WIDTH)
    const int last_vector = (columns - 1) / WIDTH * WIDTH;  // loads past the edge repeat it, and are never stored
    a += a_strides.start + group * a_strides.group;
    b += b_strides.start + group * b_strides.group;
    floatv sums[ITEM_ROWS][ITEM_VECTORS];
    EACH_SUM sums[i][j] = 0.0f;

#if STAGES == 0
    // For CPUs, whose caches do the work of local memory, for products with few rows, and for Intel's GPUs.
    int3 cell = digits(first, cell_radix);
    const int3 first_pixel = digits(row, pixel_radix);
    b += first * b_strides.pitch;
    for (int start = first; start < last; cell = advance((int3)(cell.s01, 0), (int3)(0, 1, 0), cell_radix)) {
        const int run = min(last - start, channels - cell.s2);  // channels of one cell, which lie side by side
        int offsets[ITEM_ROWS];
        int3 pixel = first_pixel;
        UNROLLED(i, ITEM_ROWS) {
            offsets[i] = im2col(conv, a_strides.pitch, pixel, cell);
            pixel = advance(pixel, (int3)(0, 0, 1), pixel_radix);
        }
        #define MULTIPLY_STEP(a_of_row_i) { \
            floatv b_line[ITEM_VECTORS]; \
            UNROLLED(j, ITEM_VECTORS) b_line[j] = LOAD(b + min(COLUMN(j), last_vector)); \
            EACH_SUM sums[i][j] += (a_of_row_i) * b_line[j]; \
            b += b_strides.pitch; \
        }
        int step = 0;
#if SUB_GROUP
        // The work-items of a sub-group have the same rows. Each loads one step of them, and all read it from there.
        for (; step + SUB_GROUP <= run; step += SUB_GROUP) {
            float own[ITEM_ROWS];
            UNROLLED(i, ITEM_ROWS) own[i] = offsets[i] < 0 ? 0.0f : a[offsets[i] + step + get_sub_group_local_id()];
            UNROLLED(lane, SUB_GROUP) MULTIPLY_STEP(sub_group_broadcast(own[i], lane))
        }
        for (; step < run; step++)
            MULTIPLY_STEP(offsets[i] < 0 ? 0.0f : a[offsets[i] + step])
#else
        IN a_lines[ITEM_ROWS];
        UNROLLED(i, ITEM_ROWS) a_lines[i] = offsets[i] < 0 ? zeros : a + offsets[i];
        #pragma unroll DEPTH
        for (; step < run; step++)
            MULTIPLY_STEP(a_lines[i][step])
#endif
        start += run;
    }
#else
    #define SKEW 4  // floats after each line of A's tile, so that a column's stores fall in different banks
    #define A_LINE ((UPDATES ? ROWS : DEPTH) / GATHER)  // work-items that fetch one pixel's part of A's tile
    #define A_LOADS (ROWS * DEPTH / GATHER / ITEMS)  // by each work-item
    #define B_LINE (COLUMNS / WIDTH)  // work-items that fetch one step of B's tile
    #define B_LOADS (DEPTH * B_LINE / ITEMS)
    local float a_tile[STAGES][DEPTH][ROWS + SKEW] __attribute__((aligned(16)));
    local floatv b_tile[STAGES][DEPTH][B_LINE];

    // Neighbouring work-items fetch neighbouring channels, which coalesces. Each has one cell and several pixels.
    const int own_cell = item % A_LINE * GATHER;
    #define OWN_PIXEL(i) (item / A_LINE + (i) * (ITEMS / A_LINE))
    #define OWN_STEP(i) (item / B_LINE + (i) * (ITEMS / B_LINE))
    const int3 stride = digits(DEPTH, UPDATES ? pixel_radix : cell_radix);
    int3 cell = digits((UPDATES ? top : first) + own_cell, cell_radix);
    int3 pixels[A_LOADS];
    UNROLLED(i, A_LOADS) pixels[i] = digits((UPDATES ? first : top) + OWN_PIXEL(i), pixel_radix);
    b += min(left + item % B_LINE * WIDTH, last_vector);

    // Each round fetches a tile into registers, and multiplies the one before while that is on its way.
    int stage = 0;
    for (int start = first; start - DEPTH < last; start += DEPTH) {
        float a_next[A_LOADS][GATHER];
        UNROLLED(i, A_LOADS) {
            const int at = im2col(conv, a_strides.pitch, pixels[i], cell);
#if GATHER == 4
            vstore4(at < 0 ? (float4)(0.0f) : *(global const float4 *)(a + at), 0, a_next[i]);
#else
            a_next[i][0] = at < 0 ? 0.0f : a[at];
#endif
            if (UPDATES)
                pixels[i] = advance(pixels[i], stride, pixel_radix);
        }
        if (!UPDATES)
            cell = advance(cell, stride, cell_radix);
        floatv b_next[B_LOADS];
        UNROLLED(i, B_LOADS) {
            const int step = start + OWN_STEP(i);
            b_next[i] = step < last ? LOAD(b + step * b_strides.pitch) : (floatv)(0.0f);
        }

        if (start > first)
            UNROLLED(step, DEPTH) {
                float a_column[ITEM_ROWS];
                local const float4 *a_line = (local const float4 *)a_tile[stage][step];
                UNROLLED(i, ITEM_ROWS / 4) vstore4(a_line[item / ITEMS_ACROSS * (ITEM_ROWS / 4) + i], i, a_column);
                UNROLLED(j, ITEM_VECTORS) {
                    const floatv b_vector = b_tile[stage][step][j * ITEMS_ACROSS + item % ITEMS_ACROSS];
                    UNROLLED(i, ITEM_ROWS) sums[i][j] += a_column[i] * b_vector;
                }
            }
#if STAGES == 1
        barrier(CLK_LOCAL_MEM_FENCE);  // the only buffer is still being read
#endif
        stage = STAGES - 1 - stage;
        UNROLLED(i, A_LOADS) UNROLLED(lane, GATHER) {
            if (UPDATES)
                a_tile[stage][OWN_PIXEL(i)][own_cell + lane] = a_next[i][lane];
            else
                a_tile[stage][own_cell + lane][OWN_PIXEL(i)] = a_next[i][lane];
        }
        UNROLLED(i, B_LOADS) b_tile[stage][OWN_STEP(i)][item % B_LINE] = b_next[i];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#endif

    const int2 row_radix = UPDATES ? cell_radix : pixel_radix;
    int c_rows[ITEM_ROWS];
    find_rows(c_rows, target, row, row_radix, split * rows * conv.output.c + group * c_group);
    #define EACH_SUM_INSIDE EACH_SUM if (row + i < rows && COLUMN(j) < columns)
    if (!UPDATES && activation)
        EACH_SUM sums[i][j] = BIAS_ACTIVATE(sums[i][j], group * columns + min(COLUMN(j), last_vector));
    if (residual_activation)
        EACH_SUM_INSIDE sums[i][j] =
            add_residual(sums[i][j], residual + c_rows[i] + COLUMN(j), columns - COLUMN(j), residual_activation);
    EACH_SUM_INSIDE store(sums[i][j], c + c_rows[i] + COLUMN(j), columns - COLUMN(j));
#if SECOND_OUTPUT
    EACH_SUM sums[i][j] = SECOND_VALUE(sums[i][j], min(COLUMN(j), last_vector));
    find_rows(c_rows, second_view, row, row_radix, 0);
    for (int copy = 0; copy < second_count; copy++) {
        const int start = second_starts[copy];
        EACH_SUM_INSIDE store(sums[i][j], second + (start + c_rows[i] + COLUMN(j)), columns - COLUMN(j));
    }
#endif
}
