"""The coefficients of Adam's steps, and the rule's response to given gradients."""

import numpy as np

from cython cimport floating
from libc.math cimport pow, sqrt


cdef enum:
    LANES = 16  # signals filtered side by side; more would crowd the cache when each is a row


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
    cdef double warm_up, decay = 1, filled1 = 0, filled2 = 0
    cdef Step *step
    for t in range(first, first + count):
        step = <Step *>&rows[t - first, 0]
        while passed < milestones.shape[0] and milestones[passed] < t:
            passed += 1
            decay = pow(gamma, passed)
        # The powers cost more than a step, and stop mattering once these round to 1.
        if filled1 < 1:
            filled1 = 1 - pow(beta1, t + 1)
        if filled2 < 1:
            filled2 = 1 - pow(beta2, t + 1)
        step[0] = Step(decay, beta1, 1 - beta1, 1, beta2, 1 - beta2, 1, eps, 0)
        if settled >= 0:
            step.keep1, step.gain1 = 0, 1
            warm_up = step_response[min(t, settled)]
        else:
            warm_up = filled1
        if standard:
            step.unbias1 = 1 / warm_up
            step.unbias2 = 1 / sqrt(filled2)
        elif compounding:
            step.keep1 /= warm_up
            step.gain1 /= warm_up
            step.keep2 /= warm_up
            step.gain2 /= warm_up
            step.numerator_eps = eps
    return table


def respond(
    const floating[:, :] gradients,
    const floating[::1] lr,
    const double[:, ::1] sections,
    const double[:, ::1] steps,
    floating[:, ::1] state,
    floating[:, :] out,
):
    """out[i, t] = lr[i] * adam_step(steps[t], gradients[i, t]), for each `t` in turn.

    `state` has a column per signal, and its rows are m, v and two for each section.
    """
    cdef floating gradient[LANES]
    cdef floating drive[LANES]
    cdef Py_ssize_t i, s, t, n, first = 0
    with nogil:
        while first < gradients.shape[0]:
            n = min(<Py_ssize_t>LANES, gradients.shape[0] - first)
            for t in range(gradients.shape[1]):
                for i in range(n):
                    gradient[i] = drive[i] = gradients[first + i, t]
                for s in range(sections.shape[0]):
                    filter_lanes(
                        n, (<const Section *>&sections[s, 0])[0], &drive[0],
                        &state[2 * s + 2, first], &state[2 * s + 3, first],
                    )
                step_lanes(
                    n, (<const Step *>&steps[t, 0])[0], &drive[0], &gradient[0],
                    &state[0, first], &state[1, first],
                )
                for i in range(n):
                    out[first + i, t] = lr[first + i] * drive[i]
            first += n


cdef inline void step_lanes(
    Py_ssize_t n, Step step, floating *restrict drive, const floating *gradient,
    floating *restrict m, floating *restrict v,
) noexcept nogil:
    """The steps take the place of `drive`."""
    cdef Py_ssize_t i
    for i in range(n):
        drive[i] = adam_step(step, drive[i], <floating>gradient[i], &m[i], &v[i])
