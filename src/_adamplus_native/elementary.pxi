# exp, sin and cos in a form that vectorises, good to 2 ulp. They lean on a fused multiply-add,
# and leave the work to the C library where there is none.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef inline floating rounder(floating like) noexcept nogil:
    """Adding this rounds to a whole number, which the low bits of the sum then hold."""
    return <floating>(1.5 * 2.0 ** 23 if sizeof(floating) == 4 else 1.5 * 2.0 ** 52)


cdef inline floating taylor(floating x, int first, int last, int stride) noexcept nogil:
    """sum(x ** i / factorial(k) for i, k in enumerate(range(first, last + 1, stride)))

    The loops unroll, and the coefficients become constants.
    """
    cdef double factorial = 1
    cdef int k
    for k in range(2, last + 1):
        factorial *= k
    cdef floating total = <floating>(1 / factorial)
    k = last
    while k > first:
        factorial /= k if stride == 1 else k * (k - 1)
        total = mul_add(total, x, <floating>(1 / factorial))
        k -= stride
    return total


cdef inline floating times_power_of_two(floating a, floating rounded) noexcept nogil:
    """a * 2 ** (rounded - rounder), in two halves, so that it underflows and overflows rightly."""
    cdef floating[2] factors
    cdef uint32_t[2] narrow
    cdef uint64_t[2] wide
    if sizeof(floating) == 4:
        memcpy(narrow, &rounded, 4)
        narrow[0] += 2 * 127
        narrow[1] = narrow[0] >> 1
        narrow[0], narrow[1] = (narrow[0] - narrow[1]) << 23, narrow[1] << 23
        memcpy(&factors[0], &narrow[0], 4)
        memcpy(&factors[1], &narrow[1], 4)
    else:
        memcpy(wide, &rounded, 8)
        wide[0] += 2 * 1023
        wide[1] = wide[0] >> 1
        wide[0], wide[1] = (wide[0] - wide[1]) << 52, wide[1] << 52
        memcpy(&factors[0], &wide[0], 8)
        memcpy(&factors[1], &wide[1], 8)
    return a * factors[0] * factors[1]


cdef inline floating exponential(floating x) noexcept nogil:
    if not HAS_FMA:
        return math.expf(x) if sizeof(floating) == 4 else math.exp(x)
    # Past this the result is 0 or infinite. NaN fails both tests and so goes through.
    cdef floating limit = 110 if sizeof(floating) == 4 else 750
    x = limit if x > limit else x
    x = -limit if x < -limit else x
    cdef floating rounded = mul_add(x, <floating>1.4426950408889634, rounder(x))  # 1 / log(2)
    cdef floating n = rounded - rounder(x)
    # log(2), as its nearest number and what that leaves out
    cdef floating high = <floating>0.6931471805599453
    cdef floating low = -1.904654299957768e-09 if sizeof(floating) == 4 else 2.3190468138462996e-17
    x = mul_add(n, -low, mul_add(n, -high, x))
    return times_power_of_two(taylor(x, 0, 7 if sizeof(floating) == 4 else 13, 1), rounded)


cdef inline bint is_wide_angle(floating x) noexcept nogil:
    """Whether `x / (pi / 2)` is too coarse for `sine` to find the nearest quarter turn."""
    return magnitude(x) > <floating>(1e5 if sizeof(floating) == 4 else 1e13)


cdef inline floating sine(floating x, bint cosine) noexcept nogil:
    if not HAS_FMA:
        return library_sine(x, cosine)
    cdef floating rounded = mul_add(x, <floating>0.6366197723675814, rounder(x))  # 2 / pi
    cdef floating n = rounder(x) - rounded
    # pi / 2, as its nearest number and what that leaves out, twice over
    cdef floating high = <floating>1.5707963267948966
    cdef floating middle = -4.37113883e-08 if sizeof(floating) == 4 else 6.123233995736766e-17
    cdef floating low = -1.71512451e-15 if sizeof(floating) == 4 else -1.4973849048591698e-33
    cdef floating r = mul_add(n, low, mul_add(n, middle, mul_add(n, high, x))), z = -(r * r)
    cdef floating odd = mul_add(r * z, taylor(z, 3, 9 if sizeof(floating) == 4 else 15, 2), r)
    cdef floating even = taylor(z, 0, 8 if sizeof(floating) == 4 else 16, 2)
    cdef int32_t narrow = 0
    cdef int64_t wide = 0
    if sizeof(floating) == 4:
        memcpy(&narrow, &rounded, 4)
        narrow += cosine
        r = even if narrow & 1 else odd
        return -r if narrow & 2 else r
    else:
        memcpy(&wide, &rounded, 8)
        wide += cosine
        r = even if wide & 1 else odd
        return -r if wide & 2 else r


cdef floating library_sine(floating x, bint cosine) noexcept nogil:
    return <floating>(math.cos(x) if cosine else math.sin(x))


cdef floating any_sine(floating x, bint cosine) noexcept nogil:
    return library_sine(x, cosine) if is_wide_angle(x) else sine(x, cosine)
