"""Runs straight-line code in which each instruction is one vector loop over rows of lanes."""

from cython cimport floating
from libc cimport math
from libc.string cimport memset

from _adamplus_native.scalar cimport HAS_FMA, magnitude, mul_add, nearest_whole, root


cdef extern from *:
    """
    /* Inlining with a constant `op` is what turns the one loop below into a loop per operation. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """

include "elementary.pxi"
include "ufuncs.pxi"


cdef inline floating operate(int op, floating a, floating b, bint any_angle) noexcept nogil:
    cdef floating zero = 0, one = 1
    if op == SQUARE:
        return a * a
    if op == ABSOLUTE:
        return magnitude(a)
    if op == SQRT:
        return root(a)
    if op == FLOOR:
        return math.floorf(a) if sizeof(floating) == 4 else math.floor(a)
    if op == RINT:
        return nearest_whole(a)
    if op == EXP:
        return exponential(a * b)
    if op == SIN or op == COS:
        return any_sine(a * b, op == COS) if any_angle else sine(a * b, op == COS)
    if op == ADD:
        return a + b
    if op == SUBTRACT:
        return a - b
    if op == MULTIPLY:
        return a * b
    if op == DIVIDE:
        return a / b
    if op == MINIMUM:
        return a if (a < b) | (a != a) else b
    if op == MAXIMUM:
        return a if (a > b) | (a != a) else b
    if op == LESS:
        return one if a < b else zero
    if op == LESS_EQUAL:
        return one if a <= b else zero
    if op == EQUAL:
        return one if a == b else zero
    if op == SQUARED_DIFFERENCE:
        return (a - b) * (a - b)
    if op == SQUARE_CHANGE:
        return (a - b) * (a + b)
    return a


cdef inline void sweep_rows(
    int op,
    const Instruction *step,
    floating *restrict out,
    const floating *restrict a,
    const floating *restrict b,
    const floating *restrict c,
    const floating *scalars,
    Py_ssize_t n,
    bint any_angle,
) noexcept nogil:
    # Each product is rounded before it is added. So the bits are NumPy's, however the compiler
    # grouped operations into instructions, and the loops wait on memory in any case.
    cdef floating k = scalars[step.k], scale = scalars[step.scale], weight = scalars[step.weight]
    cdef Py_ssize_t i
    if op < EXP or step.b == NONE:
        if step.c == NONE:
            for i in range(n):
                out[i] = scale * operate(op, a[i], k, any_angle) + weight
        else:
            for i in range(n):
                out[i] = scale * operate(op, a[i], k, any_angle) + weight * c[i]
    elif step.c == NONE:
        for i in range(n):
            out[i] = scale * operate(op, a[i], b[i], any_angle) + weight
    else:
        for i in range(n):
            out[i] = scale * operate(op, a[i], b[i], any_angle) + weight * c[i]


cdef inline void sweep(
    int op,
    const Instruction *step,
    floating *rows,
    Py_ssize_t width,
    const floating *scalars,
    Py_ssize_t n,
) noexcept nogil:
    cdef floating *out = rows + step.out * width
    cdef floating *a = rows + step.a * width
    cdef floating *b = rows + step.b * width
    cdef floating *c = rows + step.c * width
    if (op == SIN or op == COS) and has_wide_angle(a, b, scalars[step.k], step.b != NONE, n):
        sweep_rows(op, step, out, a, b, c, scalars, n, True)
    else:
        sweep_rows(op, step, out, a, b, c, scalars, n, False)


cdef inline bint has_wide_angle(
    const floating *a, const floating *b, floating k, bint by_row, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int found = 0
    if by_row:
        for i in range(n):
            found |= is_wide_angle(a[i] * b[i])
    else:
        for i in range(n):
            found |= is_wide_angle(a[i] * k)
    return found


cdef inline void select(
    floating *restrict out, const floating *a, const floating *b, const floating *c, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    cdef floating yes, no
    for i in range(n):
        yes, no = b[i], c[i]
        out[i] = yes if a[i] != 0 else no


cdef inline void fill(floating *out, floating value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = value


cdef void add_up(
    double *restrict totals, floating *a, floating *b, Py_ssize_t lanes
) noexcept nogil:
    """Add `a * b`, or `a` where `b` is NULL, to the partial sums. Clears the rows' padding."""
    cdef Py_ssize_t block, i, blocks = (lanes + PARTIAL_SUMS - 1) // PARTIAL_SUMS
    cdef floating[PARTIAL_SUMS] part
    if lanes % PARTIAL_SUMS:
        memset(a + lanes, 0, (blocks * PARTIAL_SUMS - lanes) * sizeof(floating))
        if b != NULL:
            memset(b + lanes, 0, (blocks * PARTIAL_SUMS - lanes) * sizeof(floating))
    fill(part, <floating>0, PARTIAL_SUMS)
    if b == NULL:
        for block in range(blocks):
            for i in range(PARTIAL_SUMS):
                part[i] += a[block * PARTIAL_SUMS + i]
    else:
        for block in range(blocks):
            for i in range(PARTIAL_SUMS):
                part[i] += a[block * PARTIAL_SUMS + i] * b[block * PARTIAL_SUMS + i]
    for i in range(PARTIAL_SUMS):
        totals[i] += part[i]


cdef inline void execute_on(
    const Instruction *code,
    Py_ssize_t length,
    Memory *memory,
    Py_ssize_t lanes,
    Py_ssize_t n,
    floating like,
) noexcept nogil:
    cdef floating *rows = <floating *>memory.rows
    cdef const floating *scalars = <floating *>memory.scalars
    cdef Py_ssize_t place, width = memory.width
    cdef const Instruction *step
    cdef int op
    for place in range(length):
        step = code + place
        op = step.op
        if op == COPY:
            sweep(COPY, step, rows, width, scalars, n)
        elif op == SQUARE:
            sweep(SQUARE, step, rows, width, scalars, n)
        elif op == ABSOLUTE:
            sweep(ABSOLUTE, step, rows, width, scalars, n)
        elif op == SQRT:
            sweep(SQRT, step, rows, width, scalars, n)
        elif op == FLOOR:
            sweep(FLOOR, step, rows, width, scalars, n)
        elif op == RINT:
            sweep(RINT, step, rows, width, scalars, n)
        elif op == EXP:
            sweep(EXP, step, rows, width, scalars, n)
        elif op == SIN:
            sweep(SIN, step, rows, width, scalars, n)
        elif op == COS:
            sweep(COS, step, rows, width, scalars, n)
        elif op == ADD:
            sweep(ADD, step, rows, width, scalars, n)
        elif op == SUBTRACT:
            sweep(SUBTRACT, step, rows, width, scalars, n)
        elif op == MULTIPLY:
            sweep(MULTIPLY, step, rows, width, scalars, n)
        elif op == DIVIDE:
            sweep(DIVIDE, step, rows, width, scalars, n)
        elif op == MINIMUM:
            sweep(MINIMUM, step, rows, width, scalars, n)
        elif op == MAXIMUM:
            sweep(MAXIMUM, step, rows, width, scalars, n)
        elif op == LESS:
            sweep(LESS, step, rows, width, scalars, n)
        elif op == LESS_EQUAL:
            sweep(LESS_EQUAL, step, rows, width, scalars, n)
        elif op == EQUAL:
            sweep(EQUAL, step, rows, width, scalars, n)
        elif op == SQUARED_DIFFERENCE:
            sweep(SQUARED_DIFFERENCE, step, rows, width, scalars, n)
        elif op == SQUARE_CHANGE:
            sweep(SQUARE_CHANGE, step, rows, width, scalars, n)
        elif op == FILL:
            fill(rows + step.out * width, scalars[step.k], n)
        elif op == SELECT:
            select(
                rows + step.out * width,
                rows + step.a * width,
                rows + step.b * width,
                rows + step.c * width,
                n,
            )
        elif op == CALL:
            call_ufunc(&memory.calls[step.k], step, rows, width, lanes)
        elif op == TOTAL:
            add_up(
                memory.totals + step.out * PARTIAL_SUMS,
                rows + step.a * width,
                <floating *>NULL if step.b == NONE else rows + step.b * width,
                lanes,
            )


cdef void execute(
    const Instruction *code, Py_ssize_t length, Memory *memory, Py_ssize_t lanes, floating like
) noexcept nogil:
    """Run the code on the first `lanes` lanes, in the precision of `like`."""
    cdef Py_ssize_t line = 64 // sizeof(floating), lines = (lanes + line - 1) // line
    # A constant length unrolls each loop whole.
    if lines == 8:
        execute_on(code, length, memory, lanes, 8 * line, like)
    elif lines == 1:
        execute_on(code, length, memory, lanes, line, like)
    else:
        execute_on(code, length, memory, lanes, lines * line, like)
