# The model behind an SQP step: linear constraints, and a BFGS estimate of the Lagrangian's Hessian.

# Roundings of a constraint's terms by which an inequality is over-met, so that it holds exactly.
cdef double MARGIN = 2
# Of the largest change over a parameter's reach: the least curvature that an estimate starts from.
cdef double LEAST_CURVATURE = 1e-2


@cython.final
cdef class Lagrangian(Scratch):
    cdef Walk walk
    cdef Slopes slopes
    cdef QuadraticProgram program
    cdef double stiffness  # the largest multiplier, with every output in units of its scale
    cdef double *multiplier  # for each output; 1 for the objective
    cdef double *rounding  # of each output
    cdef double *scale
    cdef double *hessian
    cdef double *old_slope
    cdef double *change
    cdef double *image
    cdef bint is_fresh  # It has learnt nothing since the diagonal.
    cdef bint gives_way  # A multiplier is at its cap, so that the step breaks a constraint.

    def __init__(self, Slopes slopes):
        cdef Py_ssize_t d = slopes.walk.d, k = slopes.walk.n_outputs
        self.walk, self.slopes, self.program = slopes.walk, slopes, QuadraticProgram(d, k - 1)
        self.program.brake = slopes.walk.brake
        self.program.normals = slopes.slope + d
        self.multiplier, self.rounding = self.doubles(k), self.doubles(k)
        self.scale = self.doubles(k)
        self.hessian, self.old_slope = self.doubles(d * d), self.doubles(k * d)
        self.change, self.image = self.doubles(d), self.doubles(d)

    cdef int restart(self) except -1 nogil:
        """Start from the stencil's curvatures, which a first solution tells how to weigh."""
        clear(self.walk.n_outputs, self.multiplier)
        self.multiplier[0] = 1
        self.measure_scales()
        self.take_diagonal()
        self.solve()
        self.take_diagonal()
        return 0

    cdef void take_diagonal(self) noexcept nogil:
        cdef Py_ssize_t j, k, d = self.walk.d
        cdef double reach, least, steepest = 0
        clear(d, self.change)
        for k in range(self.walk.n_outputs):
            add_multiple(d, self.change, self.multiplier[k], self.slopes.curvature + k * d)
        for j in range(d):
            reach = self.walk.reach(j)
            steepest = max(steepest, fabs(self.slopes.slope[j]) * reach)
            steepest = max(steepest, 1e-6 * fabs(self.change[j]) * self.walk.size(j) ** 2)
        steepest = steepest or self.scale[0]
        clear(d * d, self.hessian)
        for j in range(d):
            least = LEAST_CURVATURE * steepest / self.walk.reach(j) ** 2
            self.hessian[j * d + j] = max(fabs(self.change[j]), least)
        self.is_fresh = True

    cdef void learn(self, const double *step) noexcept nogil:
        """BFGS with Powell's damping, which keeps the estimate positive definite."""
        cdef Py_ssize_t j, k, d = self.walk.d
        clear(d, self.change)
        for k in range(self.walk.n_outputs):
            for j in range(d if self.multiplier[k] else 0):
                self.change[j] += self.multiplier[k] * (
                    self.slopes.slope[k * d + j] - self.old_slope[k * d + j]
                )
        combine_rows(d, self.image, step, self.hessian)
        cdef double expected = dot(d, step, self.image), found = dot(d, step, self.change), mix
        if not 0 < expected < INFINITY:
            return
        if found < 0.2 * expected:
            mix = 0.8 * expected / (expected - found)
            for j in range(d):
                self.change[j] = mix * self.change[j] + (1 - mix) * self.image[j]
            found = 0.2 * expected
        for j in range(d):
            add_multiple(d, self.hessian + j * d, self.change[j] / found, self.change)
            add_multiple(d, self.hessian + j * d, -self.image[j] / expected, self.image)
        self.is_fresh = False

    cdef bint solve(self) except -1 nogil:
        """Leave the step in `program.p`, and set the multipliers."""
        cdef Py_ssize_t j, k, d = self.walk.d
        if not self.program.set_hessian(self.hessian):
            self.take_diagonal()
            if not self.program.set_hessian(self.hessian):
                return False
        for j in range(d):
            self.bound(j)
        for k in range(1, self.walk.n_outputs):
            self.weigh(k)
            self.aim(k)
        self.program.solve(self.slopes.slope)
        self.gives_way = False
        for k in range(1, self.walk.n_outputs):
            self.multiplier[k] = -self.program.force[d + k - 1]
            self.gives_way |= 0 < self.program.cap[d + k - 1] == fabs(self.multiplier[k])
        assign(self.walk.n_outputs * d, self.old_slope, self.slopes.slope)
        return isfinite(dot(d, self.program.p, self.program.p))

    cdef void bound(self, Py_ssize_t j) noexcept nogil:
        cdef double x = self.walk.x[j], width = self.slopes.width[j]
        cdef double reach = self.walk.reach(j) if self.walk.movable[j] else 0
        cdef double below = max(self.walk.low[j] - x, -reach)
        cdef double above = min(self.walk.high[j] - x, reach)
        # A wall that is not a bound is a value that is not finite.
        self.program.low[j] = 0 if self.slopes.wall_below[j] and below < -2 * width else below
        self.program.high[j] = 0 if self.slopes.wall_above[j] and above > 2 * width else above
        self.program.cap[j], self.program.slack[j] = INFINITY, DBL_EPSILON * self.walk.size(j)

    cdef void weigh(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j, d = self.walk.d, row = d + k - 1
        cdef double terms = fabs(self.walk.value[k]), range_ = 0
        for j in range(d):
            terms += fabs(self.slopes.slope[k * d + j] * self.walk.x[j])
            range_ += fabs(self.slopes.slope[k * d + j]) * self.walk.reach(j)
        self.rounding[k] = DBL_EPSILON * terms
        self.program.cap[row] = self.price(k) if range_ else 0
        self.walk.limits.allow_for(k, self.rounding[k])

    cdef inline double price(self, Py_ssize_t k) noexcept nogil:
        return self.stiffness * self.scale[0] / self.scale[k]

    cdef void measure_scales(self) noexcept nogil:
        """Those of the whole box may be orders of magnitude off here."""
        cdef Py_ssize_t j, k, d = self.walk.d
        cdef double total
        for k in range(self.walk.n_outputs):
            total = self.walk.limits.excess(k, self.walk.value[k]) if k else 0
            for j in range(d):
                total += fabs(self.slopes.slope[k * d + j]) * self.walk.reach(j)
            if k == 0:
                for j in range(d):
                    total += fabs(self.slopes.curvature[j]) * self.walk.size(j) ** 2
                self.scale[0] = total or self.walk.output_scale[0]
            else:
                self.scale[k] = min(total or INFINITY, self.walk.output_scale[k])

    cdef void aim(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t row = self.walk.d + k - 1
        cdef double value = self.walk.value[k]
        cdef double low = self.walk.limits.low[k - 1], high = self.walk.limits.high[k - 1]
        cdef double margin = min(MARGIN * self.rounding[k], (high - low) / 2)
        self.program.low[row] = low - value + margin
        self.program.high[row] = high - value - margin
        self.program.slack[row] = self.rounding[k]
