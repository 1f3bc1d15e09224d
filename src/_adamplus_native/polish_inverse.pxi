# Estimates of the inverse Hessian over the parameters that no wall holds.

# Above this many parameters, the full matrix leaves the cache and a short memory is faster.
cdef Py_ssize_t MOST_DENSE = 200
cdef Py_ssize_t REMEMBERED_STEPS = 30


cdef class Inverse(Scratch):
    cdef Py_ssize_t d
    cdef double *diagonal  # the estimate for each parameter alone; 0 where it is held

    cdef void forget(self) noexcept nogil:
        pass

    cdef void learn(self, const double *step, const double *change, double product) noexcept nogil:
        """Take in the `change` of the gradient over a `step`. Their `product` is positive."""

    cdef void apply(self, double *out, const double *gradient) noexcept nogil:
        pass


@cython.final
cdef class DenseInverse(Inverse):
    """BFGS. A held parameter has a zero row and column."""

    cdef double *matrix
    cdef double *work

    def __init__(self, Py_ssize_t d):
        self.d, self.diagonal = d, self.doubles(d)
        self.matrix, self.work = self.doubles(d * d), self.doubles(d)

    cdef void forget(self) noexcept nogil:
        clear(self.d * self.d, self.matrix)

    cdef void learn(self, const double *step, const double *change, double product) noexcept nogil:
        cdef Py_ssize_t i, d = self.d
        combine_rows(d, self.work, change, self.matrix)
        cdef double ratio = dot(d, self.work, change) / product
        add_multiple(d, self.work, -(1 + ratio) / 2, step)
        for i in range(d):
            add_multiple(d, self.matrix + i * d, -step[i] / product, self.work)
            add_multiple(d, self.matrix + i * d, -self.work[i] / product, step)

    cdef void apply(self, double *out, const double *gradient) noexcept nogil:
        cdef Py_ssize_t j
        cdef double *entry
        for j in range(self.d):
            entry = self.matrix + j * self.d + j
            if entry[0] == 0:
                entry[0] = self.diagonal[j]
            elif self.diagonal[j] == 0:
                self.hold(j)
        combine_rows(self.d, out, gradient, self.matrix)

    cdef void hold(self, Py_ssize_t j) noexcept nogil:
        """The Schur complement is the inverse of the Hessian without parameter `j`."""
        cdef Py_ssize_t i, d = self.d
        assign(d, self.work, self.matrix + j * d)
        for i in range(d):
            add_multiple(d, self.matrix + i * d, -self.work[i] / self.work[j], self.work)
            self.matrix[i * d + j] = 0
        clear(d, self.matrix + j * d)


@cython.final
cdef class LimitedInverse(Inverse):
    """L-BFGS, which starts each product from the present diagonal."""

    cdef Py_ssize_t count
    cdef double *steps
    cdef double *changes
    cdef double *products
    cdef double *weights
    cdef bint *held

    def __init__(self, Py_ssize_t d):
        cdef Py_ssize_t n = REMEMBERED_STEPS
        self.d, self.diagonal, self.held = d, self.doubles(d), self.flags(d)
        self.steps, self.changes = self.doubles(n * d), self.doubles(n * d)
        self.products, self.weights = self.doubles(n), self.doubles(n)

    cdef void forget(self) noexcept nogil:
        self.count = 0

    cdef void learn(self, const double *step, const double *change, double product) noexcept nogil:
        cdef Py_ssize_t i = self.count % REMEMBERED_STEPS
        assign(self.d, self.steps + i * self.d, step)
        assign(self.d, self.changes + i * self.d, change)
        self.products[i] = product
        self.count += 1

    cdef void apply(self, double *out, const double *gradient) noexcept nogil:
        cdef Py_ssize_t age, i, j, d = self.d, kept = min(self.count, REMEMBERED_STEPS)
        cdef double factor = 1, weight
        self.drop_held(kept)
        assign(d, out, gradient)
        for age in range(kept):
            i = (self.count - 1 - age) % REMEMBERED_STEPS
            if self.products[i] > 0:
                self.weights[i] = dot(d, self.steps + i * d, out) / self.products[i]
                add_multiple(d, out, -self.weights[i], self.changes + i * d)
                if age == 0:
                    factor = self.products[i] / self.weighted_square(self.changes + i * d)
        for j in range(d):
            out[j] *= factor * self.diagonal[j]
        for age in range(kept - 1, -1, -1):
            i = (self.count - 1 - age) % REMEMBERED_STEPS
            if self.products[i] > 0:
                weight = self.weights[i] - dot(d, self.changes + i * d, out) / self.products[i]
                add_multiple(d, out, weight, self.steps + i * d)

    cdef double weighted_square(self, const double *change) noexcept nogil:
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.d):
            total += change[j] * self.diagonal[j] * change[j]
        return total

    cdef void drop_held(self, Py_ssize_t kept) noexcept nogil:
        """Take the parameters that have just met a wall out of the memory."""
        cdef Py_ssize_t i, j, d = self.d
        cdef bint dropped = False
        for j in range(d):
            if self.diagonal[j] == 0 and not self.held[j]:
                dropped = True
                for i in range(kept):
                    self.steps[i * d + j] = self.changes[i * d + j] = 0
            self.held[j] = self.diagonal[j] == 0
        for i in range(kept if dropped else 0):
            self.products[i] = dot(d, self.steps + i * d, self.changes + i * d)
