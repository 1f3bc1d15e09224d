# Constraints in the descent: an augmented Lagrangian, with each seed's own multipliers.

from libc.math cimport NAN

cdef Py_ssize_t MULTIPLIER_INTERVAL = 5  # steps
cdef real PENALTY_WEIGHT = 10  # with the objective and each constraint scaled to about 1


cdef Py_ssize_t penalty_rows(Py_ssize_t n_outputs):
    """Row 0 is the violation at the seed's best point, and row k the multiplier of output k.

    All start at 0.
    """
    return n_outputs if n_outputs > 1 else 0


cdef class Penalty:
    cdef Evaluator tile
    cdef real[:, ::1] rows
    cdef const double[::1] low, high
    cdef const double[:, ::1] scale

    def __init__(self, Evaluator tile, rows, problem):
        self.tile, self.rows, self.scale = tile, rows, problem.output_scale
        self.low, self.high = problem.objective.constraints.low, problem.objective.constraints.high

    cdef inline real excess(self, Py_ssize_t k, Py_ssize_t lane, real value) noexcept nogil:
        cdef real inside = clip(value, <real>self.low[k - 1], <real>self.high[k - 1])
        return (value - inside) / self.scale[self.tile.problem[lane], k]

    cdef inline real output(self, Py_ssize_t k, Py_ssize_t lane, Py_ssize_t label) noexcept nogil:
        if label < 0:
            return self.tile.value[k, lane] + self.tile.down[k, -label - 1, lane]
        return self.tile.value[k, lane] + (self.tile.up[k, label - 1, lane] if label else 0)

    cdef void choose(self, Py_ssize_t lanes, Want want, real *best, real *choice) noexcept nogil:
        """Update each seed's best value, least violation first, and name the point in `choice`."""
        cdef Py_ssize_t lane, label, k, d = self.tile.n_parameters if want != VALUES else 0
        cdef real value, violation
        for lane in range(lanes):
            choice[lane] = NAN
            for label in range(-d, d + 1):
                value, violation = self.output(0, lane, label), 0
                for k in range(1, self.tile.n_outputs):
                    violation += magnitude(self.excess(k, lane, self.output(k, lane, label)))
                if is_finite(value + violation) and (
                    not is_finite(best[lane])
                    or violation < self.rows[0, lane]
                    or violation == self.rows[0, lane] and value < best[lane]
                ):
                    best[lane], self.rows[0, lane], choice[lane] = value, violation, label

    cdef void add(self, Py_ssize_t lanes, Py_ssize_t t) noexcept nogil:
        """Add the penalty's changes to the objective's, in the evaluator's `down` and `up`."""
        cdef Py_ssize_t lane, j, k
        cdef real shifted, centre, weight
        for lane in range(lanes):
            weight = PENALTY_WEIGHT / 2 * self.scale[self.tile.problem[lane], 0]
            for k in range(1, self.tile.n_outputs):
                shifted = self.tile.value[k, lane] + self.rows[k, lane]
                centre = self.excess(k, lane, shifted)
                for j in range(self.tile.n_parameters):
                    self.tile.down[0, j, lane] += weight * (
                        self.excess(k, lane, shifted + self.tile.down[k, j, lane]) ** 2 - centre ** 2
                    )
                    self.tile.up[0, j, lane] += weight * (
                        self.excess(k, lane, shifted + self.tile.up[k, j, lane]) ** 2 - centre ** 2
                    )
                if t % MULTIPLIER_INTERVAL == MULTIPLIER_INTERVAL - 1 and is_finite(centre):
                    self.rows[k, lane] = centre * self.scale[self.tile.problem[lane], k]

    cdef bint settled(self, Py_ssize_t lane) noexcept nogil:
        """Whether a seed whose merit is level may stop."""
        return self.rows[0, lane] == 0
