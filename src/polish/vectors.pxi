# Small dense linear algebra. BLAS would cost more to call than these take, and import SciPy.

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, rint, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from _adamplus_native.scalar cimport clip, mul_add


cdef class Scratch:
    """An owner of zeroed arrays, which cost far less to make than NumPy's."""

    cdef void **newest  # Each block starts with the address of the one before.

    cdef void *allocate(self, Py_ssize_t size) except NULL:
        cdef void **block = <void **>calloc(1, sizeof(double) + size)
        if block == NULL:
            raise MemoryError(f"the polish cannot allocate {size} bytes")
        block[0], self.newest = self.newest, block
        return <double *>block + 1

    cdef double *doubles(self, Py_ssize_t n) except NULL:
        return <double *>self.allocate(n * sizeof(double))

    cdef bint *flags(self, Py_ssize_t n) except NULL:
        return <bint *>self.allocate(n * sizeof(bint))

    cdef Py_ssize_t *indices(self, Py_ssize_t n) except NULL:
        return <Py_ssize_t *>self.allocate(n * sizeof(Py_ssize_t))

    def __dealloc__(self):
        cdef void **block
        while self.newest != NULL:
            block, self.newest = self.newest, <void **>self.newest[0]
            free(block)


cdef inline void assign(Py_ssize_t n, double *out, const double *a) noexcept nogil:
    memcpy(out, a, n * sizeof(double))


cdef inline void clear(Py_ssize_t n, double *out) noexcept nogil:
    memset(out, 0, n * sizeof(double))


cdef inline void add_multiple(
    Py_ssize_t n, double *restrict out, double factor, const double *restrict a
) noexcept nogil:
    """out += factor * a"""
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = mul_add(factor, a[i], out[i])


cdef double dot(Py_ssize_t n, const double *a, const double *b) noexcept nogil:
    """a @ b, in eight partial sums, since the compiler may not reorder a single one."""
    cdef Py_ssize_t block, i, blocks = n // 8
    cdef double total = 0
    cdef double partial[8]
    if blocks:
        clear(8, partial)
        for block in range(blocks):
            for i in range(8):
                partial[i] = mul_add(a[8 * block + i], b[8 * block + i], partial[i])
        for i in range(4):
            total += partial[i] + partial[i + 4]
    for i in range(8 * blocks, n):
        total = mul_add(a[i], b[i], total)
    return total


cdef double factorise(Py_ssize_t n, double *matrix) noexcept nogil:
    """Cholesky's factor in place of the lower triangle, with its diagonal inverted.

    Returns the least share of a diagonal entry that was left as a pivot: 0 if not definite.
    """
    cdef Py_ssize_t i, j
    cdef double pivot, least = 1
    cdef double *row
    for i in range(n):
        row = matrix + i * n
        for j in range(i):
            row[j] = (row[j] - dot(j, row, matrix + j * n)) * matrix[j * n + j]
        pivot = row[i] - dot(i, row, row)
        if not 0 < pivot < INFINITY:
            return 0
        least = min(least, pivot / row[i])
        row[i] = 1 / sqrt(pivot)
    return least


cdef void solve_factorised(Py_ssize_t n, const double *factor, double *b) noexcept nogil:
    """b = solve(matrix, b), given the result of `factorise`."""
    cdef Py_ssize_t i
    for i in range(n):
        b[i] = (b[i] - dot(i, factor + i * n, b)) * factor[i * n + i]
    for i in range(n - 1, -1, -1):
        b[i] *= factor[i * n + i]
        add_multiple(i, b, -b[i], factor + i * n)


cdef void sort_by(Py_ssize_t n, Py_ssize_t *order, const double *keys) noexcept nogil:
    """order = np.argsort(keys, stable=True), by insertion."""
    cdef Py_ssize_t i, j
    for i in range(n):
        j = i
        while j and keys[order[j - 1]] > keys[i]:
            order[j] = order[j - 1]
            j -= 1
        order[j] = i
