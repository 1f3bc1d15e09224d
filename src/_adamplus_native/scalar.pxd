"""Scalar functions that keep their precision and vectorise."""

from cython cimport floating
from libc cimport math
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN, FLT_EPSILON, FLT_MAX, FLT_MIN
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy


cdef extern from "glue.h":
    const bint HAS_FMA


cdef inline floating magnitude(floating a) noexcept nogil:
    return math.fabsf(a) if sizeof(floating) == 4 else math.fabs(a)


cdef inline floating signed_as(floating a, floating b) noexcept nogil:
    return math.copysignf(a, b) if sizeof(floating) == 4 else math.copysign(a, b)


cdef inline floating root(floating a) noexcept nogil:
    return math.sqrtf(a) if sizeof(floating) == 4 else math.sqrt(a)


cdef inline floating nearest_whole(floating a) noexcept nogil:
    return math.rintf(a) if sizeof(floating) == 4 else math.rint(a)


cdef inline floating mul_add(floating a, floating b, floating c) noexcept nogil:
    """a * b + c, fused where the instruction set can. The compiler never fuses by itself."""
    if not HAS_FMA:
        return a * b + c
    return math.fmaf(a, b, c) if sizeof(floating) == 4 else math.fma(a, b, c)


cdef inline floating clip(floating a, floating low, floating high) noexcept nogil:
    return min(max(a, low), high)


cdef inline floating pick(bint condition, floating yes, floating no) noexcept nogil:
    """`yes if condition else no`, on the bits.

    gcc turns a run of plain conditionals into a tree of cases, and vectorises each case.
    """
    cdef uint32_t narrow_yes = 0, narrow_no = 0, narrow = -<uint32_t>condition
    cdef uint64_t wide_yes = 0, wide_no = 0, wide = -<uint64_t>condition
    if sizeof(floating) == 4:
        memcpy(&narrow_yes, &yes, 4)
        memcpy(&narrow_no, &no, 4)
        narrow = narrow_yes & narrow | narrow_no & ~narrow
        memcpy(&yes, &narrow, 4)
    else:
        memcpy(&wide_yes, &yes, 8)
        memcpy(&wide_no, &no, 8)
        wide = wide_yes & wide | wide_no & ~wide
        memcpy(&yes, &wide, 8)
    return yes


cdef inline floating epsilon(floating like) noexcept nogil:
    return FLT_EPSILON if sizeof(floating) == 4 else DBL_EPSILON


cdef inline bint is_finite(floating a) noexcept nogil:
    return magnitude(a) <= <floating>(FLT_MAX if sizeof(floating) == 4 else DBL_MAX)


cdef inline floating flush(floating a) noexcept nogil:
    """Zero in place of a subnormal, where a decaying sum would stick and run slowly."""
    cdef floating zero = 0
    return zero if magnitude(a) < <floating>(FLT_MIN if sizeof(floating) == 4 else DBL_MIN) else a
