cimport cython


@cython.final
cdef class Brake:
    cdef readonly bint pulled
    cdef double deadline, next_signal_check
    cdef unsigned long owner

    cdef double check(self) except -1 nogil
