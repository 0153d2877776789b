// Clearing and rearranging arrays. WIDTH is 1.

// Zeros for a new buffer. clEnqueueFillBuffer is reported to hang from 2^31 bytes on NVIDIA, and to leave garbage on
// Apple silicon.
kernel void clear(global float4 *y, int count)
{
    ELEMENTWISE(i, count);
    y[i] = 0.0f;
}

kernel void bytes_to_floats(global const uchar *x, OUT y, int count)
{
    ELEMENTWISE(i, count);
    y[i] = x[i] / 255.0f;
}

// x[count][rows][columns] to y[count][columns][rows]. Only the stores coalesce, so it is for CPUs and thin matrices.
kernel void transpose(IN x, OUT y, int count, int rows, int columns, int add)
{
    ELEMENTWISE(i, count * rows * columns);
    const int line = i / rows;
    const int matrix = line / columns;
    store_or_add(y + i, x[(matrix * rows + i - line * rows) * columns + line - matrix * columns], add);
}

// The weights of a backward pass, y[ky][kx][filter of a group][channel]. `cells` views the cells of the window that it
// uses, last first.
kernel void flip(IN weights, OUT y, View cells, Shape flipped, int groups)
{
    ELEMENTWISE(i, size_of(flipped));
    const Shape at = coordinates(i, flipped);
    const int group = at.c / (flipped.c / groups);
    const int channel = at.c - group * (flipped.c / groups);
    y[i] = weights[offset_in(cells, at.n, at.h, channel, group * flipped.w + at.w)];
}

// Either of those on a GPU. A work-group takes a square through local memory, so that loads and stores both coalesce.
// `matrices` is (outer, inner, rows, columns): `source` views them, and y is [outer][inner][columns][rows].
kernel void transpose_tiled(IN x, OUT y, View source, Shape matrices, int add)
{
    local float square[TRANSPOSE_SIDE][TRANSPOSE_SIDE + 1];  // the extra float puts a column in different banks
    const int rows = matrices.w;
    const int columns = matrices.c;
    const Shape squares = {
        matrices.n, matrices.h, (rows - 1) / TRANSPOSE_SIDE + 1, (columns - 1) / TRANSPOSE_SIDE + 1};
    const Shape at = coordinates(get_group_id(0), squares);
    const int top = at.w * TRANSPOSE_SIDE;
    const int left = at.c * TRANSPOSE_SIDE;
    const int lane = get_local_id(0) % TRANSPOSE_SIDE;
    const int first_line = get_local_id(0) / TRANSPOSE_SIDE;
    const int lines = get_local_size(0) / TRANSPOSE_SIDE;
    for (int line = first_line; line < TRANSPOSE_SIDE; line += lines)
        if (top + line < rows && left + lane < columns)
            square[line][lane] = x[offset_in(source, at.n, at.h, top + line, left + lane)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y += (at.n * matrices.h + at.h) * rows * columns;
    for (int line = first_line; line < TRANSPOSE_SIDE; line += lines)
        if (left + line < columns && top + lane < rows)
            store_or_add(y + (left + line) * rows + top + lane, square[lane][line], add);
}
