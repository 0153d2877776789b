// All three passes of a convolution as one tiled matrix product, C[rows][columns] = A[rows][depth] B[depth][columns].
// A is a matrix of patches that never exists: tiles of it are gathered from the image straight into local memory.
//
//   PASS       rows           depth          columns    A gathers   B is
//   FORWARD    output pixel   cell, channel  filter     x           the weights
//   BACKWARD   input pixel    cell, filter   channel    delta       the weights, transposed in each cell
//   UPDATES    cell, channel  output pixel   filter     x           delta
//
// The host defines PASS and the tile. A work-group computes ROWS x COLUMNS of C, DEPTH steps at a time. Each of its
// work-items keeps ITEM_ROWS x ITEM_VECTORS vectors of WIDTH floats in registers.

#define FORWARD 0
#define BACKWARD 1
#define UPDATES 2
#define JOIN(a, b) JOIN_(a, b)
#define JOIN_(a, b) a##b
#define VECTOR JOIN(float, WIDTH)
#define ACROSS (COLUMNS / (ITEM_VECTORS * WIDTH))
#define ITEMS (ROWS / ITEM_ROWS * ACROSS)
#define SKEW 4  // floats after each line of a tile, so that a column's stores fall in different banks

// One step along either axis of the matrix of patches: a window's cell and a channel, or a pixel.
typedef struct { int y, x, z; } Index;

Index cell_of(int k, int channels, int size)
{
    const int cell = k / channels, ky = cell / size;
    const Index at = {ky, cell - ky * size, k - cell * channels};
    return at;
}

Index pixel_of(int i, Shape s)
{
    const int line = i / s.w, n = line / s.h;
    const Index at = {line - n * s.h, i - line * s.w, n};
    return at;
}

float patch(IN image, Conv conv, Index pixel, Index cell)
{
    const Window win = conv.window;
#if PASS == BACKWARD
    const Shape s = conv.output;
    const int y = cell_output(pixel.y, cell.y, win.stride_y, win, s.h);
    const int x = cell_output(pixel.x, cell.x, win.stride_x, win, s.w);
#else
    const Shape s = conv.input;
    const int y = cell_input(pixel.y, cell.y, win.stride_y, win, s.h);
    const int x = cell_input(pixel.x, cell.x, win.stride_x, win, s.w);
#endif
    return (y | x) >= 0 && pixel.z < s.n ? image[index_of(s, pixel.z, y, x, cell.z)] : 0.0f;
}

// The depth is cut into `splits`, each `span` long and with a C of its own, when there are too few tiles to fill
// the device. The range is one-dimensional: columns of tiles, then rows, then groups, then splits.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void convolve(IN a, IN b, OUT c, Conv conv, int rows, int columns, int depth, int span, int add, NEURONS)
{
    local float a_tile[DEPTH][ROWS + SKEW], b_tile[DEPTH][COLUMNS + SKEW];
    const int item = get_local_id(0), across = (columns + COLUMNS - 1) / COLUMNS, down = (rows + ROWS - 1) / ROWS;
    const int tile = get_group_id(0), top = tile / across % down * ROWS, left = tile % across * COLUMNS;
    const int group = tile / (across * down) % conv.groups, split = tile / (across * down * conv.groups);
    const int channels = conv.input.c / conv.groups, filters = conv.output.c / conv.groups;
    const int first = split * span, last = first + min(span, depth - first);
    a += group * (PASS == BACKWARD ? filters : channels);
    b += group * filters;

    // Neighbouring work-items load neighbouring channels. What does not change with the step is worked out once.
#if PASS == UPDATES
    const Index cell = cell_of(top + item % ROWS, channels, conv.window.size);
#else
    Index pixels[ROWS * DEPTH / ITEMS];
    for (int i = 0; i < ROWS * DEPTH / ITEMS; i++)
        pixels[i] = pixel_of(top + item / DEPTH + i * (ITEMS / DEPTH), PASS == FORWARD ? conv.output : conv.input);
#endif
    VECTOR sums[ITEM_ROWS][ITEM_VECTORS];
    for (int i = 0; i < ITEM_ROWS; i++)
        for (int j = 0; j < ITEM_VECTORS; j++)
            sums[i][j] = 0.0f;

    for (int start = first; start < last; start += DEPTH) {
#if PASS == UPDATES
        const int k0 = item / ROWS * (ROWS * DEPTH / ITEMS);
        Index pixel = pixel_of(start + k0, conv.output);
        #pragma unroll
        for (int i = 0; i < ROWS * DEPTH / ITEMS; i++) {
            a_tile[k0 + i][item % ROWS] = top + item % ROWS < rows ? patch(a, conv, pixel, cell) : 0.0f;
            if (++pixel.x == conv.output.w) {
                pixel.x = 0;
                if (++pixel.y == conv.output.h) {
                    pixel.y = 0;
                    pixel.z++;
                }
            }
        }
#else
        const int k = item % DEPTH;
        const Index cell = cell_of(start + k, PASS == FORWARD ? channels : filters, conv.window.size);
        #pragma unroll
        for (int i = 0; i < ROWS * DEPTH / ITEMS; i++)
            a_tile[k][item / DEPTH + i * (ITEMS / DEPTH)] = start + k < last ? patch(a, conv, pixels[i], cell) : 0.0f;
#endif
        #pragma unroll
        for (int i = 0; i < COLUMNS * DEPTH / ITEMS; i++) {
#if PASS == BACKWARD
            const int j = item / DEPTH + i * (ITEMS / DEPTH);
            const bool inside = start + k < last && left + j < columns;
            const int line = (cell.y * conv.window.size + cell.x) * channels + left + j;
            b_tile[k][j] = inside ? b[line * conv.output.c + cell.z] : 0.0f;
#else
            const int j = item % COLUMNS, line = item / COLUMNS + i * (ITEMS / COLUMNS);
            const bool inside = start + line < last && left + j < columns;
            b_tile[line][j] = inside ? b[(start + line) * conv.output.c + left + j] : 0.0f;
#endif
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        #pragma unroll
        for (int step = 0; step < DEPTH; step++) {
            #pragma unroll
            for (int j = 0; j < ITEM_VECTORS; j++) {
                const VECTOR line = JOIN(vload, WIDTH)(j * ACROSS + item % ACROSS, b_tile[step]);
                #pragma unroll
                for (int i = 0; i < ITEM_ROWS; i++)
                    sums[i][j] += a_tile[step][item / ACROSS * ITEM_ROWS + i] * line;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    c += (size_t)split * rows * columns * conv.groups;
    #pragma unroll
    for (int i = 0; i < ITEM_ROWS; i++) {
        #pragma unroll
        for (int j = 0; j < ITEM_VECTORS; j++) {
            const int row = top + item / ACROSS * ITEM_ROWS + i, column = left + (j * ACROSS + item % ACROSS) * WIDTH;
            float lanes[WIDTH];
            JOIN(vstore, WIDTH)(sums[i][j], 0, lanes);
            for (int lane = 0; lane < WIDTH && row < rows && column + lane < columns; lane++) {
                const int at = group * columns + column + lane;
                const float value = PASS == FORWARD && activation ? NEURON(lanes[lane], at).x : lanes[lane];
                put(c + row * columns * conv.groups + at, value, add);
            }
        }
    }
}
