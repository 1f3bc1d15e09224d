cimport cython


@cython.final
cdef class Brake:
    cdef readonly bint pulled
    cdef double deadline, next_signal_check
    cdef unsigned long owner

    cdef int check(self) except -1 nogil
