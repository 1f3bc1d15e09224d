# Products of a sparse matrix and a dense one.


@cython.final
cdef class Rows:
    """A valid CSR matrix with sorted columns."""

    cdef const Py_ssize_t[::1] starts
    cdef const int32_t[::1] column_array
    cdef const float[::1] value_array
    cdef const int32_t *columns
    cdef const float *values

    def __init__(self, indptr, indices, data):
        self.starts = np.ascontiguousarray(indptr, np.intp)
        self.column_array = np.ascontiguousarray(indices, np.int32)
        self.value_array = np.ascontiguousarray(data, np.float32)
        if len(data):
            self.columns, self.values = &self.column_array[0], &self.value_array[0]


def multiply(
    Rows x, const float[:, ::1] matrix, float[:, ::1] out, Py_ssize_t first, Py_ssize_t last
):
    """`out[first:last] = x[first:last] @ matrix`"""
    cdef Py_ssize_t i, at
    with nogil:
        for i in range(first, last):
            at = x.starts[i]
            combine(
                &out[i, 0], &matrix[0, 0], matrix.shape[1],
                x.columns + at, x.values + at, x.starts[i + 1] - at,
            )


def add_transposed(
    Rows x, const float[:, ::1] matrix, float[:, ::1] out, Py_ssize_t first, Py_ssize_t last
):
    """`out[first:last] += x.T[first:last] @ matrix`"""
    cdef Py_ssize_t i, at, stop, width = matrix.shape[1]
    with nogil:
        for i in range(matrix.shape[0]):
            at = find_column(x.columns, x.starts[i], x.starts[i + 1], first)
            stop = find_column(x.columns, at, x.starts[i + 1], last)
            scatter(&out[0, 0], &matrix[i, 0], width, x.columns + at, x.values + at, stop - at)


cdef inline Py_ssize_t find_column(
    const int32_t *columns, Py_ssize_t low, Py_ssize_t high, Py_ssize_t column
) noexcept nogil:
    """`low + np.searchsorted(columns[low:high], column)`"""
    cdef Py_ssize_t half, n = high - low
    if n == 0 or columns[low] >= column:
        return low
    if columns[high - 1] < column:
        return high
    while n > 1:
        half = n // 2
        low += half * (columns[low + half] < column)
        n -= half
    return low + 1


cdef void combine(
    float *out, const float *matrix, Py_ssize_t width,
    const int32_t *rows, const float *weights, Py_ssize_t n,
) noexcept nogil:
    """`out = weights @ matrix[rows]`, in strips of fixed widths whose sums stay in registers."""
    cdef Py_ssize_t j, k = 0
    cdef float running
    while k + 4 * PACK <= width:
        k += combine_strip(out + k, matrix + k, width, rows, weights, n, 4)
    while k + PACK <= width:
        k += combine_strip(out + k, matrix + k, width, rows, weights, n, 1)
    for k in range(k, width):
        running = 0
        for j in range(n):
            running += weights[j] * matrix[rows[j] * width + k]
        out[k] = running


cdef inline int combine_strip(
    float *out, const float *matrix, Py_ssize_t width,
    const int32_t *rows, const float *weights, Py_ssize_t n, int packs,
) noexcept nogil:
    cdef Pack[4] sums
    cdef Py_ssize_t j, k
    for k in range(packs):
        sums[k] = ZERO_PACK
    for j in range(n):
        for k in range(packs):
            sums[k] += weights[j] * (<const Pack *>(matrix + rows[j] * width))[k]
    for k in range(packs):
        (<Pack *>out)[k] = sums[k]
    return packs * PACK


cdef void scatter(
    float *matrix, const float *added, Py_ssize_t width,
    const int32_t *rows, const float *weights, Py_ssize_t n,
) noexcept nogil:
    """`matrix[rows] += np.outer(weights, added)`"""
    cdef Py_ssize_t j, k = 0
    while k + 4 * PACK <= width:
        k += scatter_strip(matrix + k, added + k, width, rows, weights, n, 4)
    while k + PACK <= width:
        k += scatter_strip(matrix + k, added + k, width, rows, weights, n, 1)
    for k in range(k, width):
        for j in range(n):
            matrix[rows[j] * width + k] += weights[j] * added[k]


cdef inline int scatter_strip(
    float *matrix, const float *added, Py_ssize_t width,
    const int32_t *rows, const float *weights, Py_ssize_t n, int packs,
) noexcept nogil:
    cdef Pack[4] held
    cdef Pack *row
    cdef float weight
    cdef Py_ssize_t j, k
    for k in range(packs):
        held[k] = (<const Pack *>added)[k]
    for j in range(n):
        row, weight = <Pack *>(matrix + rows[j] * width), weights[j]
        for k in range(packs):
            row[k] += weight * held[k]
    return packs * PACK
