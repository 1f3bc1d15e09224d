# The arithmetic of a step. Each loop runs over the lanes of one parameter, and vectorises.

from _adamplus_native.rule cimport Section, Step, adam_step, filter_step
from _adamplus_native.scalar cimport clip, epsilon, is_finite, magnitude, nearest_whole, pick


# Choosing the probes. `lower` and `upper` first get the wish, and `fit_probes` makes it legal.

cdef inline real moved(real x, real fraction, real scale, real growth) noexcept nogil:
    """Move by a fraction of `scale + growth * |x|`. Out and back by one fraction returns to `x`.

    With no `scale` this is a step in log(x), at the price of a division instead of an `exp`.
    """
    cdef real one = 1
    cdef real inward = one + magnitude(fraction) * growth
    return x + fraction * (scale + growth * magnitude(x)) / (inward if fraction * x < 0 else one)


cdef inline void fixed_probes(
    Py_ssize_t n, real *restrict lower, real *restrict upper, const real *x, real step
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        lower[i], upper[i] = x[i] - step, x[i] + step


cdef inline void narrow_probes(
    Py_ssize_t n, real *restrict lower, real *restrict upper, const real *x,
    const real *low, const real *high, const real *scale, real spread,
) noexcept nogil:
    """A step relative to `x`, as a derivative wants, and to the scale where `x` nears 0."""
    cdef Py_ssize_t i
    cdef real step, one = 1
    for i in range(n):
        step = spread * clip(magnitude(x[i]), min(scale[i], one), high[i] - low[i])
        lower[i], upper[i] = x[i] - step, x[i] + step


cdef inline void scaled_probes(
    Py_ssize_t n, real *restrict lower, real *restrict upper, const real *x,
    const real *scale, const real *growth, real spread,
) noexcept nogil:
    cdef Py_ssize_t i
    if growth == NULL:
        for i in range(n):
            lower[i], upper[i] = x[i] - spread * scale[i], x[i] + spread * scale[i]
    else:
        for i in range(n):
            lower[i] = moved(x[i], -spread, scale[i], growth[i])
            upper[i] = moved(x[i], spread, scale[i], growth[i])


cdef inline void fit_probes(
    Py_ssize_t n, real *restrict point, real *restrict lower, real *restrict upper,
    const real *x, const real *low, const real *high, bint integer,
) noexcept nogil:
    """Keep the probes apart from the point, whole if it is, and inside the bounds."""
    cdef Py_ssize_t i
    cdef real least, one = 1
    if integer:
        for i in range(n):
            point[i] = nearest_whole(x[i])
            lower[i] = max(point[i] - max(nearest_whole(x[i] - lower[i]), one), low[i])
            upper[i] = min(point[i] + max(nearest_whole(upper[i] - x[i]), one), high[i])
    else:
        for i in range(n):
            point[i] = x[i]
            least = (epsilon(one) + epsilon(one)) * magnitude(x[i])  # else x + step may equal x
            lower[i] = max(min(lower[i], x[i] - least), low[i])
            upper[i] = min(max(upper[i], x[i] + least), high[i])


# The best point. Of a lane's points, `choice` is 0 for the centre, -(j + 1) and j + 1 for the
# lower and upper probe of parameter j, and NaN for none.

cdef inline void find_lowest(
    Py_ssize_t n, real *restrict lowest, real *restrict choice,
    const real *down, const real *up, real label,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real below, above, change, zero = 0
    for i in range(n):
        below, above = pick(is_finite(down[i]), down[i], zero), pick(is_finite(up[i]), up[i], zero)
        change = min(below, above)
        choice[i] = pick(change < lowest[i], pick(change == below, -label, label), choice[i])
        lowest[i] = min(lowest[i], change)


cdef inline void copy_chosen(
    Py_ssize_t n, real *restrict best, const real *choice,
    const real *point, const real *lower, const real *upper, real label,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real chosen, below, above, kept
    for i in range(n):
        chosen, below, above, kept = point[i], lower[i], upper[i], best[i]
        chosen = below if choice[i] == -label else chosen
        chosen = above if choice[i] == label else chosen
        best[i] = chosen if choice[i] == choice[i] else kept


# The gradient.

cdef inline real steepest_slope() noexcept nogil:
    return 1e18 if sizeof(real) == 4 else 1e150  # whose square is finite


cdef inline real capped(real slope) noexcept nogil:
    return clip(slope, -steepest_slope(), steepest_slope())


cdef inline real slope_of(
    real point, real lower, real upper, real down, real up
) noexcept nogil:
    """The difference over the step really taken. A probe with no finite value is left out."""
    cdef real zero = 0
    cdef real span = (upper if is_finite(up) else point) - (lower if is_finite(down) else point)
    cdef real change = (up if is_finite(up) else zero) - (down if is_finite(down) else zero)
    cdef real slope = capped(change / span)
    return slope if span > zero else zero


cdef inline void find_slopes(
    Py_ssize_t n, real *restrict slope,
    const real *point, const real *lower, const real *upper, const real *down, const real *up,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int odd = 0
    for i in range(n):
        slope[i] = (up[i] - down[i]) / (upper[i] - lower[i])
        odd |= not magnitude(slope[i]) <= steepest_slope()
    for i in range(n if odd else 0):
        slope[i] = slope_of(point[i], lower[i], upper[i], down[i], up[i])


cdef inline void find_steepest(
    Py_ssize_t n, real *restrict steepest, const real *slope, const real *rounding,
    const real *point, const real *lower, const real *upper, const real *down, const real *up,
    real slack,
) noexcept nogil:
    """Raise `steepest` to the projected slope, plus what rounding could have hidden of it.

    `slack` forgives a slope that is small beside the curvature, whatever the objective's scale.
    """
    cdef Py_ssize_t i
    cdef real bend, doubt, leftward, rightward, zero = 0
    for i in range(n):
        bend = down[i] + up[i]
        doubt = (rounding[i] - slack * (bend if is_finite(bend) else zero)) / (upper[i] - lower[i])
        leftward, rightward = doubt + slope[i], doubt - slope[i]
        steepest[i] = max(
            steepest[i],
            leftward if lower[i] < point[i] else zero,
            rightward if upper[i] > point[i] else zero,
        )


cdef inline void find_steepest_whole(
    Py_ssize_t n, real *restrict steepest, const real *down, const real *up
) noexcept nogil:
    """An integer's slope is not 0 at its best value. What counts is a neighbour's gain."""
    cdef Py_ssize_t i
    for i in range(n):
        steepest[i] = max(max(steepest[i], -down[i]), -up[i])


cdef inline void scale_slopes(
    Py_ssize_t n, real *restrict slope, real *restrict largest,
    const real *x, const real *scale, const real *growth,
) noexcept nogil:
    """Turn slopes per unit into slopes per scale, and raise `largest` to them."""
    cdef Py_ssize_t i
    cdef real unit
    for i in range(n):
        unit = scale[i] if growth == NULL else scale[i] + growth[i] * magnitude(x[i])
        slope[i] = capped(slope[i] * unit)
        largest[i] = max(largest[i], magnitude(slope[i]))


cdef inline void multiply(Py_ssize_t n, real *restrict a, const real *b) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        a[i] *= b[i]


# The move.

cdef inline void filter_slopes(
    Py_ssize_t n, Section section, real *restrict signal, real *restrict z1, real *restrict z2
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        signal[i] = filter_step(section, signal[i], &z1[i], &z2[i])


cdef inline void find_steps(
    Py_ssize_t n, Step step, real *restrict steps, real *restrict m, real *restrict v,
    const real *drive, const real *slope,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real first, second
    for i in range(n):
        first, second = m[i], v[i]  # gcc forgets `restrict` on a pointer that is passed on
        steps[i] = adam_step(step, drive[i], slope[i], &first, &second)
        m[i], v[i] = first, second


cdef inline void move(
    Py_ssize_t n, real *restrict x, const real *steps, const real *low, const real *high,
    real rate, const real *scale, const real *growth,
) noexcept nogil:
    """x = clip(x - rate * steps, low, high), in units of the scale if there is one."""
    cdef Py_ssize_t i
    if scale == NULL:
        for i in range(n):
            x[i] = clip(x[i] - rate * steps[i], low[i], high[i])
    elif growth == NULL:
        for i in range(n):
            x[i] = clip(x[i] - rate * steps[i] * scale[i], low[i], high[i])
    else:
        for i in range(n):
            x[i] = clip(moved(x[i], -rate * steps[i], scale[i], growth[i]), low[i], high[i])
