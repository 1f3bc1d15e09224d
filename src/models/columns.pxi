# The statistics and scaling of columns, from their values in float64.


# Of a column's non-zeros. Sums are taken about the first, so that an offset cancels nothing.
cdef struct Moments:
    double count, origin, total, squares


def add_moments(const int32_t[::1] columns, const double[::1] values, double[:, ::1] moments):
    """Add a sparse matrix's entries to `moments`, which has a row of `Moments` per column."""
    cdef Py_ssize_t j
    with nogil:
        for j in range(values.shape[0]):
            observe(<Moments *>&moments[columns[j], 0], values[j])


def add_dense_moments(const double[:, ::1] rows, double[:, ::1] moments):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(rows.shape[1]):
                observe(<Moments *>&moments[j, 0], rows[i, j])


cdef inline void observe(Moments *column, double value) noexcept nogil:
    if value != 0:
        column.origin = column.origin if column.count else value
        column.count += 1
        column.total += value - column.origin
        column.squares += (value - column.origin) * (value - column.origin)


def standardize(
    const int32_t[::1] columns,
    const double[::1] values,
    const double[::1] shift,
    const double[::1] scale,
):
    """`(values - shift[columns]) * scale[columns]`, in float32."""
    result = np.empty(values.shape[0], np.float32)
    cdef float[::1] out = result
    cdef Py_ssize_t j
    with nogil:
        for j in range(values.shape[0]):
            out[j] = <float>((values[j] - shift[columns[j]]) * scale[columns[j]])
    return result


def start_gradient(
    float[:, ::1] gradient,
    const float[:, ::1] slopes,
    float alpha,
    const float[::1] penalties,
    const float[::1] offset,
):
    """`gradient[:-1] = -alpha * penalties[:, None] * slopes - np.outer(offset, gradient[-1])`

    Returns `alpha / 2 * np.sum(penalties @ slopes**2)`.
    """
    cdef Py_ssize_t i, k, n = slopes.shape[0], width = slopes.shape[1]
    cdef double[::1] sums = np.zeros(width)
    cdef const float *last = &gradient[n, 0]
    cdef float pull
    with nogil:
        for i in range(n):
            for k in range(width):
                pull = alpha * penalties[i] * slopes[i, k]
                gradient[i, k] = -pull - offset[i] * last[k]
                sums[k] += pull * slopes[i, k]
    return np.sum(sums) / 2
