# The best way to move several integers at once, supposing that their effects add up.
#
# Each integer takes one of a few moves, whose changes to every output are known. That is a
# multiple-choice knapsack, solved by branch and bound with the bound of Lagrangian relaxation.

# Enough for the exact answer with a dozen integers, and under a millisecond.
cdef Py_ssize_t MOST_NODES = 20000


@cython.final
cdef class Knapsack(Scratch):
    cdef Walk walk
    cdef Py_ssize_t n, k, stride, n_moves
    cdef double *changes  # [integer][move][output]; move 0 is to stay, and NaN rules one out
    cdef Py_ssize_t *chosen  # the answer: a move for each integer

    cdef double *low  # limits on each output's total change
    cdef double *high
    cdef double *multiplier
    cdef double *regret  # [integer][move]: its Lagrangian cost above that of the cheapest move
    cdef Py_ssize_t *ranking  # [integer]: the moves by regret
    cdef double *doubt
    cdef Py_ssize_t *order  # of the integers, with the closest calls last
    cdef double *least_left  # [depth][output]: what the integers from there on can add
    cdef double *most_left
    cdef double *total  # [depth][output]
    cdef Py_ssize_t *path
    cdef Py_ssize_t nodes
    cdef double record

    def __init__(self, Walk walk, Py_ssize_t n, Py_ssize_t most_moves):
        cdef Py_ssize_t k = walk.n_outputs
        self.walk, self.n, self.k, self.stride = walk, n, k, most_moves
        self.changes = self.doubles(n * most_moves * k)
        self.low, self.high, self.multiplier = self.doubles(k), self.doubles(k), self.doubles(k)
        self.regret, self.ranking = self.doubles(n * most_moves), self.indices(n * most_moves)
        self.chosen, self.order, self.path = self.indices(n), self.indices(n), self.indices(n)
        self.doubt, self.total = self.doubles(n), self.doubles((n + 1) * k)
        self.least_left, self.most_left = self.doubles((n + 1) * k), self.doubles((n + 1) * k)

    cdef inline double *change(self, Py_ssize_t i, Py_ssize_t move) noexcept nogil:
        return self.changes + (i * self.stride + move) * self.k

    cdef bint solve(self, Py_ssize_t n_moves) noexcept nogil:
        """Whether some feasible choice beats staying."""
        cdef Py_ssize_t k, _
        cdef double tolerance
        cdef double staying = INFINITY if self.walk.limits.violation(self.walk.value) else 0
        self.n_moves, self.nodes = n_moves, 0
        self.record = staying = staying - VISIBLE * self.walk.rounding()
        for k in range(1, self.k):
            tolerance = self.walk.limits.tolerance[k - 1]
            self.low[k] = self.walk.limits.low[k - 1] - self.walk.value[k] - tolerance
            self.high[k] = self.walk.limits.high[k - 1] - self.walk.value[k] + tolerance
        clear(self.k, self.multiplier)
        self.multiplier[0] = 1
        for _ in range(1 if self.k <= 2 else 3):
            for k in range(1, self.k):
                self.tune_multiplier(k)
        cdef double bound = self.rank()
        self.sum_ranges()
        self.branch(0, bound)
        return self.record < staying

    cdef inline Py_ssize_t cheapest(self, Py_ssize_t i) noexcept nogil:
        """Also fills the integer's `regret` with the plain Lagrangian costs."""
        cdef Py_ssize_t move, cheapest = 0
        cdef double *cost = self.regret + i * self.stride
        for move in range(self.n_moves):
            cost[move] = dot(self.k, self.multiplier, self.change(i, move))
            if cost[move] < cost[cheapest]:
                cheapest = move
        return cheapest

    cdef double pull(self, Py_ssize_t k, double multiplier) noexcept nogil:
        """The slope of the bound in one multiplier."""
        cdef Py_ssize_t i
        cdef double total = 0
        self.multiplier[k] = multiplier
        for i in range(self.n):
            total += self.change(i, self.cheapest(i))[k]
        if multiplier == 0:
            return total - clip(total, self.low[k], self.high[k])
        return total - (self.high[k] if multiplier > 0 else self.low[k])

    cdef void tune_multiplier(self, Py_ssize_t k) noexcept nogil:
        """Raise the bound by bisection, on a log scale of 16 decades, to 0.1%."""
        cdef Py_ssize_t _
        cdef double way = self.pull(k, 0), factor = 1e4
        cdef double multiplier = copysign(self.walk.output_scale[0] / self.walk.output_scale[k], way)
        for _ in range(14 if way else 0):
            multiplier *= factor if self.pull(k, multiplier) * way > 0 else 1 / factor
            factor = sqrt(factor)

    cdef double rank(self) noexcept nogil:
        """Order the moves and the integers, and return the bound at the root."""
        cdef Py_ssize_t i, k, move
        cdef double least, bound = 0
        cdef double *regret
        for k in range(1, self.k):
            if self.multiplier[k] != 0:
                bound -= self.multiplier[k] * (self.high[k] if self.multiplier[k] > 0 else self.low[k])
        for i in range(self.n):
            regret = self.regret + i * self.stride
            least = regret[self.cheapest(i)]
            bound += least
            for move in range(self.n_moves):
                regret[move] = regret[move] - least if isfinite(regret[move]) else INFINITY
            sort_by(self.n_moves, self.ranking + i * self.stride, regret)
            self.doubt[i] = -regret[self.ranking[i * self.stride + 1]]
        sort_by(self.n, self.order, self.doubt)
        return bound

    cdef void sum_ranges(self) noexcept nogil:
        cdef Py_ssize_t depth, k, move, at
        cdef double least, most, change
        for depth in range(self.n - 1, -1, -1):
            for k in range(self.k):
                least = most = 0
                for move in range(self.n_moves):
                    change = self.change(self.order[depth], move)[k]
                    if isfinite(change):
                        least, most = min(least, change), max(most, change)
                at = depth * self.k + k
                self.least_left[at] = self.least_left[at + self.k] + least
                self.most_left[at] = self.most_left[at + self.k] + most

    cdef void branch(self, Py_ssize_t depth, double bound) noexcept nogil:
        cdef Py_ssize_t i, k, place, move, at = depth * self.k
        cdef double regret
        cdef double *total = self.total + at
        self.nodes += 1
        if total[0] + self.least_left[at] >= self.record:
            return
        for k in range(1, self.k):
            if (
                total[k] + self.least_left[at + k] > self.high[k]
                or total[k] + self.most_left[at + k] < self.low[k]
            ):
                return
        if depth == self.n:
            self.record = total[0]
            memcpy(self.chosen, self.path, self.n * sizeof(Py_ssize_t))
            return
        i = self.order[depth]
        for place in range(self.n_moves):
            move = self.path[i] = self.ranking[i * self.stride + place]
            regret = self.regret[i * self.stride + move]
            if not bound + regret < self.record or self.nodes > MOST_NODES + self.n:
                return
            for k in range(self.k):
                total[self.k + k] = total[k] + self.change(i, move)[k]
            self.branch(depth + 1, bound + regret)
