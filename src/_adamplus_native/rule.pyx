"""The coefficients of Adam's steps, which depend on the step's number alone."""

import numpy as np

from libc.math cimport pow, sqrt


def schedule(
    Py_ssize_t first,
    Py_ssize_t count,
    double beta1,
    double beta2,
    double eps,
    const double[::1] milestones,
    double gamma,
    str bias_correction,
    const double[::1] step_response,
):
    """One `Step` per row, for steps `first` to `first + count - 1`.

    `milestones` is sorted. `step_response` is that of the momentum filter, up to where it has
    settled, and is empty for the one-pole filter.
    """
    table = np.empty((count, sizeof(Step) // sizeof(double)))
    cdef double[:, ::1] rows = table
    cdef bint standard = bias_correction == "standard"
    cdef bint compounding = bias_correction == "compounding"
    cdef Py_ssize_t t, passed = 0, settled = step_response.shape[0] - 1
    cdef double warm_up
    cdef Step *step
    for t in range(first, first + count):
        step = <Step *>&rows[t - first, 0]
        step[0] = Step(1, beta1, 1 - beta1, 1, beta2, 1 - beta2, 1, eps, 0)
        while passed < milestones.shape[0] and milestones[passed] < t:
            passed += 1
        step.decay = pow(gamma, passed)
        if settled >= 0:
            step.keep1, step.gain1 = 0, 1
            warm_up = step_response[min(t, settled)]
        else:
            warm_up = 1 - pow(beta1, t + 1)
        if standard:
            step.unbias1 = 1 / warm_up
            step.unbias2 = 1 / sqrt(1 - pow(beta2, t + 1))
        elif compounding:
            step.keep1 /= warm_up
            step.gain1 /= warm_up
            step.keep2 /= warm_up
            step.gain2 /= warm_up
            step.numerator_eps = eps
    return table
