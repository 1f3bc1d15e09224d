# Calls the inner loops of NumPy's and SciPy's ufuncs. NumPy documents the fields read here, but
# does not promise them, so `loop_matches` lets the recorder try each ufunc before it is trusted.

from math import isclose

import numpy as np

cimport numpy as cnp

cnp.import_array()

cdef enum:
    BUFFER = 128  # lanes in one call


cdef int find_call(object ufunc, bint in_double, Call *call) except -1:
    """The first loop of the precision, as NumPy would choose, or else that of float64."""
    cdef cnp.ufunc fields = <cnp.ufunc>ufunc
    types = ufunc.types
    single, double_ = [f"{letter * ufunc.nin}->{letter}" for letter in "fd"]
    call.in_double = in_double or single not in types
    cdef int index = types.index(double_ if call.in_double else single)
    call.loop = <UfuncLoop><void *>fields.functions[index]
    call.data = NULL if fields.data == NULL else fields.data[index]
    return 0


cdef void call_ufunc(
    const Call *call, const Instruction *step, floating *rows, Py_ssize_t width, Py_ssize_t lanes
) noexcept nogil:
    # The gaps keep the arrays apart: where they touch, some NumPy versions take a scalar path
    # with other bits.
    cdef double[4][BUFFER + 8] buffers
    cdef char *arguments[4]
    cdef npy_intp[4] strides
    cdef int[3] operands = [step.a, step.b, step.c]
    cdef int k, n_inputs = 1 + (step.b != NONE) + (step.c != NONE)
    cdef bint widen = sizeof(floating) == 4 and call.in_double
    cdef npy_intp i, count, first = 0
    cdef floating *row
    while first < lanes:
        count = min(<npy_intp>BUFFER, lanes - first)
        for k in range(n_inputs + 1):
            arguments[k], strides[k] = <char *>buffers[k], 8 if call.in_double else 4
        for k in range(n_inputs):
            row = rows + operands[k] * width + first
            if widen:
                for i in range(count):
                    buffers[k][i] = row[i]
            else:
                arguments[k] = <char *>row
        call.loop(arguments, &count, strides, call.data)
        row = rows + step.out * width + first
        if widen:
            for i in range(count):
                row[i] = <floating>buffers[n_inputs][i]
        else:
            memcpy(row, buffers[n_inputs], count * sizeof(floating))
        first += count


def loop_matches(ufunc):
    """Whether a ufunc has a float64 loop that, called from here, gives what the ufunc gives."""
    cdef int n = ufunc.nin
    if n > 3 or ufunc.signature or f"{'d' * n}->d" not in ufunc.types:
        return False
    cdef Call call
    find_call(ufunc, True, &call)
    if call.loop == NULL:
        return False
    samples = np.array([[0.25, 2, 3], [0.5, 1, 4], [0.75, 0.5, 2], [0, 0, 0]])
    cdef double[:, ::1] rows = samples
    cdef Instruction step
    step.out, step.a, step.b, step.c = 3, 0, 1 if n > 1 else NONE, 2 if n > 2 else NONE
    call_ufunc(&call, &step, &rows[0, 0], 3, 3)
    with np.errstate(all="ignore"):
        wanted = ufunc(*samples[:n]).tolist()
    return all([isclose(a, b, rel_tol=1e-14) or a != a and b != b for a, b in zip(rows[3], wanted)])
