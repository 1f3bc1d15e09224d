# The polish of one start that has integers.
#
# Where no single step helps, it makes excursions: one integer is shifted and frozen, and all the
# other parameters adjust to it. An excursion that finds a better point is repeated at twice the size.

# A round of excursions costs a descent for each integer, so above this many it is left out.
cdef Py_ssize_t MOST_SHIFTED = 64


cdef enum Leg:
    OPENING  # the continuous parameters, and then the integers
    STEPPING
    SETTLING_FIRST  # the three parts of an excursion
    ADJUSTING
    SETTLING_LAST
    CLOSING  # the checks on the continuous parameters, and then the integers again
    CONFIRMING


@cython.final
cdef class Mixed(Stage):
    cdef Settle settle
    cdef Lattice lattice
    cdef Leg leg
    cdef double *anchor  # the best point before the excursion
    cdef Py_ssize_t turn, n_turns, failures, shifted
    cdef bint is_repeat

    def __init__(self, Settle settle, integer):
        self.walk, self.settle, self.lattice = settle.walk, settle, Lattice(settle.walk, integer)
        self.anchor = self.doubles(self.walk.d)

    cdef bint begin(self) noexcept nogil:
        cdef Py_ssize_t n = self.lattice.n
        # Under constraints it matters whether the integers or the rest adjust first: try both.
        cdef Py_ssize_t orders = 2 if self.walk.n_movable and self.walk.n_outputs > 1 and n > 1 else 1
        cdef bint has_partner = n > 1 or self.walk.n_movable > 0
        self.n_turns = 2 * n * orders if has_partner and n <= MOST_SHIFTED else 0
        self.leg, self.turn = OPENING, 0
        return self.settle.begin(False) or self.go_on()

    cdef bint resume(self) noexcept nogil:
        if self.leg in (STEPPING, ADJUSTING, CONFIRMING):
            return self.lattice.resume() or self.go_on()
        return self.settle.resume() or self.go_on()

    cdef bint go_on(self) noexcept nogil:
        """Begin whatever follows the leg that has just ended."""
        if self.leg in (OPENING, CLOSING):
            self.leg = STEPPING if self.leg == OPENING else CONFIRMING
            self.walk.return_to_best()
            return self.lattice.begin(-1)
        if self.leg == CONFIRMING and not self.lattice.moved:
            return False
        if self.leg in (STEPPING, CONFIRMING):
            self.failures = 0
            return self.shift()
        if self.leg == SETTLING_FIRST and self.lattice.n > 1:
            self.leg = ADJUSTING
            return self.lattice.begin(self.shifted)
        if self.leg == ADJUSTING and self.lattice.moved:
            self.leg = SETTLING_LAST
            return self.settle.begin(False) or self.go_on()
        if self.walk.best_x[self.shifted] != self.anchor[self.shifted]:
            self.failures = 0
            return self.repeat()
        if not self.is_repeat:
            self.failures += 1
            self.turn += 1
        return self.shift()

    cdef bint shift(self) noexcept nogil:
        cdef Py_ssize_t j
        self.walk.return_to_best()
        assign(self.walk.d, self.anchor, self.walk.x)
        self.is_repeat = False
        while self.failures < self.n_turns:
            self.turn %= self.n_turns
            j = self.shifted = self.lattice.parameter[self.turn // 2 % self.lattice.n]
            self.walk.x[j] = self.walk.inside(j, self.walk.x[j] + (1 if self.turn % 2 else -1))
            if self.walk.x[j] != self.anchor[j]:
                return self.set_out()
            self.failures += 1
            self.turn += 1
        self.leg = CLOSING
        return self.settle.begin(True) or self.go_on()

    cdef bint repeat(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef double best
        for j in range(self.walk.d):
            best = self.walk.best_x[j]
            self.walk.x[j] = self.walk.inside(j, best + 2 * (best - self.anchor[j]))
            self.anchor[j] = best
        self.is_repeat = True
        if self.walk.x[self.shifted] == self.anchor[self.shifted]:
            return self.shift()
        return self.set_out()

    cdef bint set_out(self) noexcept nogil:
        self.leg = SETTLING_FIRST
        return self.turn < 2 * self.lattice.n and self.settle.begin(False) or self.go_on()
