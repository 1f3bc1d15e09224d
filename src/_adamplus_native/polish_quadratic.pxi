# The quadratic program of an SQP step, by the dual active-set method of Goldfarb and Idnani.
#
#     minimise  gradient @ p + p @ hessian @ p / 2 + sum(cap * (excess of row @ p over its limits))
#
# The caps on the multipliers are an addition to their method. With them there is always a solution,
# which meets the limits if it can. The first d rows are the bounds on p, whose caps are infinite.

# A row with less than this share of its squared length outside the active rows depends on them.
cdef double INDEPENDENT = 1e-20
cdef double SLOPE_ERROR = 1e-8  # relative, as the rows come from finite differences


@cython.final
cdef class QuadraticProgram(Scratch):
    cdef Brake brake
    cdef Py_ssize_t d, n_rows
    cdef const double *normals  # the rows after the first d
    cdef double *low
    cdef double *high
    cdef double *cap
    cdef double *slack  # a miss that is not worth mending

    cdef double *p
    cdef double *force  # the multipliers: positive where a row is pushed up

    cdef double *basis  # basis.T @ basis inverts the Hessian; its first rows span the active ones
    cdef double *triangle  # row i holds active row i in that basis
    cdef Py_ssize_t n_active
    cdef Py_ssize_t *active
    cdef bint *is_active
    cdef double *side  # the sign that the force keeps while its row is active
    cdef double *image
    cdef double *shift

    def __init__(self, Py_ssize_t d, Py_ssize_t n_constraints):
        cdef Py_ssize_t n = d + n_constraints
        self.d, self.n_rows = d, n
        self.low, self.high, self.cap = self.doubles(n), self.doubles(n), self.doubles(n)
        self.slack, self.force, self.side = self.doubles(n), self.doubles(n), self.doubles(n)
        self.p, self.image, self.shift = self.doubles(d), self.doubles(d), self.doubles(d)
        self.basis, self.triangle = self.doubles(d * d), self.doubles(d * d)
        self.active, self.is_active = self.indices(d), self.flags(n)

    cdef bint set_hessian(self, const double *hessian) noexcept nogil:
        """Whether it is positive definite."""
        cdef Py_ssize_t i, j, d = self.d
        cdef double *factor = self.triangle
        assign(d * d, factor, hessian)
        if factorise(d, factor) < 10 * DBL_EPSILON:
            return False
        clear(d * d, self.basis)
        for i in range(d):
            self.basis[i * d + i] = factor[i * d + i]
            for j in range(i):
                if factor[i * d + j] != 0:
                    add_multiple(
                        j + 1,
                        self.basis + i * d,
                        -factor[i * d + j] * factor[i * d + i],
                        self.basis + j * d,
                    )
        return True

    cdef int solve(self, const double *gradient) except -1 nogil:
        cdef Py_ssize_t i, _, d = self.d
        self.n_active = 0
        for i in range(self.n_rows):
            self.force[i], self.is_active[i] = 0, False
        for i in range(d):
            self.image[i] = -dot(d, self.basis + i * d, gradient)
        combine_rows(d, self.p, self.image, self.basis)
        for _ in range(10 * self.n_rows):  # Rounding can make it cycle.
            i = self.worst_row()
            if i < 0:
                break
            self.enforce(i)
            if d > 100:  # Only then does one solution take long.
                self.brake.check()
        self.refine()
        return 0

    cdef inline double level(self, Py_ssize_t row) noexcept nogil:
        if row < self.d:
            return self.p[row]
        return dot(self.d, self.normals + (row - self.d) * self.d, self.p)

    cdef inline double miss(self, Py_ssize_t row) noexcept nogil:
        """How far up the row must move to suit its force."""
        cdef double level = self.level(row), force = self.force[row]
        if force == 0:
            return clip(level, self.low[row], self.high[row]) - level
        cdef double miss = (self.low[row] if force > 0 else self.high[row]) - level
        return 0 if fabs(force) == self.cap[row] and miss * force > 0 else miss

    cdef Py_ssize_t worst_row(self) noexcept nogil:
        cdef Py_ssize_t row, worst = -1
        cdef double miss, most = 1
        for row in range(self.n_rows):
            if not self.is_active[row] and self.cap[row] > 0:
                miss = fabs(self.miss(row)) / self.slack[row]
                if miss > most and (row < self.d or fabs(self.miss(row)) > self.doubt(row)):
                    worst, most = row, miss
        return worst

    cdef double doubt(self, Py_ssize_t row) noexcept nogil:
        """The error in a row's level. Mending less would set a row against a copy of itself."""
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.d):
            total += fabs(self.normals[(row - self.d) * self.d + j] * self.p[j])
        return SLOPE_ERROR * total

    cdef void enforce(self, Py_ssize_t row) noexcept nogil:
        """Change the row's force until the row is at its limit, or the force at an end."""
        cdef Py_ssize_t i, q, blocking, d = self.d
        cdef double miss = self.miss(row), way = copysign(1, miss), free, room, length, other
        self.side[row] = copysign(1, self.force[row] or way)
        while True:
            q = self.n_active
            free = self.find_directions(row)
            room = self.room(row, way)
            length, blocking = min(room, fabs(miss) / free if free else INFINITY), -1
            for i in range(q):
                other = self.room(self.active[i], -way * self.shift[i])
                if other < length:
                    length, blocking = other, i
            if not length < INFINITY:
                return
            for i in range(q):
                self.force[self.active[i]] -= way * length * self.shift[i]
            for i in range(q, d if free else q):
                add_multiple(d, self.p, way * length * self.image[i], self.basis + i * d)
            self.force[row] += way * length
            miss -= way * length * free
            if blocking < 0:
                break
            self.force[self.active[blocking]] = self.end(
                self.active[blocking], -way * self.shift[blocking]
            )
            self.release(blocking)
        if length == room:
            self.force[row] = self.end(row, way)
        else:
            self.activate(row)

    cdef inline double end(self, Py_ssize_t row, double rate) noexcept nogil:
        """The furthest that a row's force can go, changing at this rate."""
        return self.side[row] * self.cap[row] if rate * self.side[row] > 0 else 0

    cdef inline double room(self, Py_ssize_t row, double rate) noexcept nogil:
        return max((self.end(row, rate) - self.force[row]) / rate, 0) if rate else INFINITY

    cdef double find_directions(self, Py_ssize_t row) noexcept nogil:
        """For a unit of force on `row`: its rise, and in `shift` the fall of each active force."""
        cdef Py_ssize_t i, d = self.d, q = self.n_active
        for i in range(d):
            if row < d:
                self.image[i] = self.basis[i * d + row]
            else:
                self.image[i] = dot(d, self.basis + i * d, self.normals + (row - d) * d)
        assign(q, self.shift, self.image)
        for i in range(q - 1, -1, -1):
            self.shift[i] /= self.triangle[i * d + i]
            add_multiple(i, self.shift, -self.shift[i], self.triangle + i * d)
        cdef double free = dot(d - q, self.image + q, self.image + q)
        return free if free > INDEPENDENT * dot(q, self.image, self.image) else 0

    cdef void activate(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t i, d = self.d, q = self.n_active
        for i in range(q + 1, d):
            if self.image[i] != 0:
                self.image[q] = self.rotate(q, i, self.image[q], self.image[i], q)
        assign(q + 1, self.triangle + q * d, self.image)
        self.active[q], self.is_active[row] = row, True
        self.n_active += 1

    cdef void release(self, Py_ssize_t position) noexcept nogil:
        cdef Py_ssize_t i, d = self.d
        cdef double *next_row
        self.is_active[self.active[position]] = False
        for i in range(position, self.n_active - 1):
            next_row = self.triangle + (i + 1) * d
            self.rotate(i, i + 1, next_row[i], next_row[i + 1], i + 1)
            assign(i + 1, self.triangle + i * d, next_row)
            self.active[i] = self.active[i + 1]
        self.n_active -= 1

    cdef double rotate(
        self, Py_ssize_t i, Py_ssize_t j, double a, double b, Py_ssize_t first_affected
    ) noexcept nogil:
        """Turn two rows of the basis so that (a, b) in them becomes (length, 0)."""
        cdef Py_ssize_t k, d = self.d
        cdef double length = sqrt(a * a + b * b), cosine = a / length, sine = b / length
        rotate_pair(d, self.basis + i * d, self.basis + j * d, cosine, sine)
        for k in range(first_affected, self.n_active):
            rotate_pair(1, self.triangle + k * d + i, self.triangle + k * d + j, cosine, sine)
        return length

    cdef void refine(self) noexcept nogil:
        """Put the active rows on their limits again, since the way from afar loses digits."""
        cdef Py_ssize_t i, row, d = self.d
        for i in range(self.n_active):
            row = self.active[i]
            self.shift[i] = self.low[row] if self.side[row] > 0 else self.high[row]
            self.shift[i] -= self.level(row)
            self.shift[i] -= dot(i, self.triangle + i * d, self.shift)
            self.shift[i] /= self.triangle[i * d + i]
        for i in range(self.n_active):
            add_multiple(d, self.p, self.shift[i], self.basis + i * d)
        for i in range(d):
            self.p[i] = clip(self.p[i], self.low[i], self.high[i])
            if self.is_active[i]:
                self.p[i] = self.low[i] if self.side[i] > 0 else self.high[i]
