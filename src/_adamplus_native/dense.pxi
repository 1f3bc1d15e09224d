# The dense stencil: the user's function is called at each point and at each probe.

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport INFINITY
from libc.stdint cimport intptr_t
from libc.string cimport memcpy

ctypedef double (*CObjective)(double *, intptr_t, void *) noexcept nogil

# NumPy costs least per point in calls of 4,000 to 20,000 points, while its arrays fit the cache.
cdef Py_ssize_t BATCH_POINTS = 16384
cdef Py_ssize_t BATCH_BYTES = 1 << 19


cdef class Dense(Evaluator):
    """An evaluator made of `Function`s, each of which fills its own outputs."""

    cdef Function first
    # The lowest one-point call so far. An exception loses the stencil under way, but not this.
    cdef readonly double lowest_value
    cdef readonly double[::1] lowest_x

    def __init__(self, n_parameters, list functions, width, has_gram=False):
        cdef Function function
        super().__init__(n_parameters, sum([f.n_outputs for f in functions]), width, has_gram)
        self.lowest_value, self.lowest_x = INFINITY, np.empty(n_parameters)
        output = self.n_outputs
        for function in reversed(functions):
            output -= function.n_outputs
            function.output, function.next = output, self.first
            self.first = function

    cdef int evaluate(self, Py_ssize_t lanes, Want want) except -1 nogil:
        self.brake.check()
        return self.first.fill_chain(self, lanes, want)


cdef class Function:
    cdef readonly Py_ssize_t n_outputs
    cdef Py_ssize_t output  # the first of them
    cdef Function next  # A chain, as a list cannot be walked without the GIL.

    cdef int fill(self, Dense tile, Py_ssize_t lanes, Want want) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int fill_chain(self, Dense tile, Py_ssize_t lanes, Want want) except -1 nogil:
        self.fill(tile, lanes, want)
        return 0 if self.next is None else self.next.fill_chain(tile, lanes, want)


cdef class PointFunction(Function):
    """A function of one float64 point."""

    cdef double[::1] x, centre, probed

    def __init__(self, n_parameters, n_outputs):
        self.n_outputs = n_outputs
        self.x = np.empty(n_parameters)
        self.centre, self.probed = np.empty((2, n_outputs))

    cdef int call(self, Py_ssize_t problem, double *out) except -1 nogil:
        """Evaluate at `self.x`, and leave it as it is."""
        with gil:
            raise NotImplementedError

    cdef int fill(self, Dense tile, Py_ssize_t lanes, Want want) except -1 nogil:
        cdef Py_ssize_t lane, j, k
        for lane in range(lanes):
            for j in range(tile.n_parameters):
                self.x[j] = tile.point[j, lane]
            self.visit(tile, lane, &self.centre[0])
            for k in range(self.n_outputs):
                tile.value[self.output + k, lane] = self.centre[k]
            for j in range(tile.n_parameters if want != VALUES else 0):
                self.probe(tile, lane, j, tile.lower[j, lane], &tile.down[self.output, j, lane])
                self.probe(tile, lane, j, tile.upper[j, lane], &tile.up[self.output, j, lane])
                if j % 8 == 7:
                    tile.brake.check()
            tile.brake.check()
        return 0

    cdef inline int visit(self, Dense tile, Py_ssize_t lane, double *out) except -1 nogil:
        tile.nfev += self.output == 0
        self.call(tile.problem[lane], out)
        if tile.n_outputs == 1 and -INFINITY < out[0] < tile.lowest_value:
            tile.lowest_value = out[0]
            memcpy(&tile.lowest_x[0], &self.x[0], tile.n_parameters * sizeof(double))
        return 0

    cdef inline int probe(
        self, Dense tile, Py_ssize_t lane, Py_ssize_t j, double moved, real *change
    ) except -1 nogil:
        cdef Py_ssize_t k, stride = tile.n_parameters * tile.width
        cdef double kept = self.x[j]
        if moved == kept:  # at a bound, or pinned
            for k in range(self.n_outputs):
                change[k * stride] = self.centre[k] - self.centre[k]
            return 0
        self.x[j] = moved
        self.visit(tile, lane, &self.probed[0])
        self.x[j] = kept
        for k in range(self.n_outputs):
            change[k * stride] = self.probed[k] - self.centre[k]
        return 0


cdef class CFunction(PointFunction):
    """The capsule of a `scipy.LowLevelCallable`."""

    cdef object capsule
    cdef CObjective function
    cdef void *user_data
    cdef double[::1] copy

    def __init__(self, n_parameters, capsule):
        super().__init__(n_parameters, 1)
        self.capsule = capsule
        self.function = <CObjective>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
        self.user_data = PyCapsule_GetContext(capsule)
        self.copy = np.empty(n_parameters)

    cdef int call(self, Py_ssize_t problem, double *out) except -1 nogil:
        cdef Py_ssize_t d = self.x.shape[0]
        memcpy(&self.copy[0], &self.x[0], d * sizeof(double))  # The function may edit its point.
        out[0] = self.function(&self.copy[0], d, self.user_data)
        return 0


cdef class PythonFunction(PointFunction):
    """`function(x, *arguments(problem))`. `check(result)` gives an array of `n_outputs` floats."""

    cdef object function, arguments, check
    cdef tuple extra
    cdef Py_ssize_t extra_problem

    def __init__(self, n_parameters, n_outputs, function, arguments, check):
        super().__init__(n_parameters, n_outputs)
        self.function, self.arguments, self.check = function, arguments, check
        self.extra_problem = -1

    cdef int fill(self, Dense tile, Py_ssize_t lanes, Want want) except -1 nogil:
        with gil:  # Once for the tile, which makes it cheap to take again for each call.
            return PointFunction.fill(self, tile, lanes, want)

    cdef int call(self, Py_ssize_t problem, double *out) except -1 nogil:
        with gil:
            return self.call_python(problem, out)

    cdef int call_python(self, Py_ssize_t problem, double *out) except -1:
        cdef cnp.npy_intp d = self.x.shape[0]
        cdef cnp.ndarray x = cnp.PyArray_EMPTY(1, &d, cnp.NPY_DOUBLE, 0)  # the function's to keep
        memcpy(cnp.PyArray_DATA(x), &self.x[0], d * sizeof(double))
        if problem != self.extra_problem:
            self.extra, self.extra_problem = self.arguments(problem), problem
        result = self.function(x, *self.extra) if self.extra else self.function(x)
        if isinstance(result, float) and self.n_outputs == 1:
            out[0] = result
        else:
            memcpy(out, cnp.PyArray_DATA(self.check(result)), self.n_outputs * sizeof(double))
        return 0


cdef class BatchFunction(Function):
    """`function(x, problems)` for `x` of shape (d, m), giving contiguous float64 (n_outputs, m).

    Copy `c` of a tile's lanes holds their points for `c = 0`, then each lower and upper probe.
    `problems` has one entry per lane, and so repeats along `m`.
    """

    cdef object function
    cdef double[:, ::1] centre

    def __init__(self, n_outputs, function):
        self.n_outputs, self.function = n_outputs, function

    @staticmethod
    def best_width(Py_ssize_t d):
        return max(1, batch_points(d) // (2 * d + 1))

    cdef int fill(self, Dense tile, Py_ssize_t lanes, Want want) except -1 nogil:
        cdef Py_ssize_t copies = 1 if want == VALUES else 2 * tile.n_parameters + 1
        cdef Py_ssize_t call, calls = max(1, copies * lanes // batch_points(tile.n_parameters))
        calls = min(calls, copies)
        with gil:
            for call in range(calls):
                self.fill_copies(tile, lanes, copies * call // calls, copies * (call + 1) // calls)
                tile.brake.check()
        return 0

    cdef int fill_copies(
        self, Dense tile, Py_ssize_t lanes, Py_ssize_t first, Py_ssize_t last
    ) except -1:
        cdef Py_ssize_t j, k, copy, lane
        cdef const double *probed
        cdef real *out
        x = self.points(tile, lanes, first, last)
        tile.nfev += (self.output == 0) * (last - first) * lanes
        cdef const double[:, ::1] values = self.function(x, np.asarray(tile.problem[:lanes]))
        if first == 0:
            self.centre = np.array(values[:, :lanes])
        for k in range(self.n_outputs):
            for copy in range(first, last):
                probed = &values[k, (copy - first) * lanes]
                if copy == 0:
                    for lane in range(lanes):
                        tile.value[self.output + k, lane] = probed[lane]
                    continue
                j = (copy - 1) // 2
                out = &tile.down[self.output + k, j, 0] if copy % 2 else &tile.up[self.output + k, j, 0]
                subtract_row(out, probed, &self.centre[k, 0], lanes)
        return 0

    cdef cnp.ndarray points(self, Dense tile, Py_ssize_t lanes, Py_ssize_t first, Py_ssize_t last):
        cdef Py_ssize_t j, copy, filled, m = (last - first) * lanes
        cdef cnp.ndarray x = np.empty((tile.n_parameters, m), DTYPE)
        cdef real *row
        for j in range(tile.n_parameters):
            row = <real *>cnp.PyArray_DATA(x) + j * m
            memcpy(row, &tile.point[j, 0], lanes * sizeof(real))
            filled = lanes
            while filled < m:  # Doubling takes few calls, however few the lanes.
                memcpy(row + filled, row, min(filled, m - filled) * sizeof(real))
                filled *= 2
            for copy in range(max(first, 2 * j + 1), min(last, 2 * j + 3)):
                memcpy(
                    row + (copy - first) * lanes,
                    &tile.lower[j, 0] if copy % 2 else &tile.upper[j, 0],
                    lanes * sizeof(real),
                )
        return x


cdef inline Py_ssize_t batch_points(Py_ssize_t d) noexcept nogil:
    return max(1024, min(BATCH_POINTS, BATCH_BYTES // (d * <Py_ssize_t>sizeof(real))))


cdef void subtract_row(
    real *restrict out, const double *restrict a, const double *restrict b, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = a[i] - b[i]


cdef class LinearFunction(Function):
    """`matrix @ x`, whose changes need no probing."""

    cdef const double[:, ::1] matrix

    def __init__(self, matrix):
        self.n_outputs, self.matrix = len(matrix), matrix

    cdef int fill(self, Dense tile, Py_ssize_t lanes, Want want) except -1 nogil:
        cdef Py_ssize_t k, j, lane, out
        cdef real weight
        for k in range(self.n_outputs):
            out = self.output + k
            tile.value[out, :lanes] = 0
            for j in range(tile.n_parameters):
                weight = self.matrix[k, j]
                for lane in range(lanes):
                    tile.value[out, lane] += weight * tile.point[j, lane]
                for lane in range(lanes if want != VALUES else 0):
                    tile.down[out, j, lane] = weight * (tile.lower[j, lane] - tile.point[j, lane])
                    tile.up[out, j, lane] = weight * (tile.upper[j, lane] - tile.point[j, lane])
        return 0
