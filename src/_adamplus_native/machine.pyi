from enum import IntEnum

import numpy as np

class Op(IntEnum):
    CONSTANT = 0
    INVARIANT = 1
    PARAMETER = 2
    PROBE = 3
    DATUM = 4
    COLUMN = 5
    COPY = 6
    SQUARE = 7
    ABSOLUTE = 8
    SQRT = 9
    FLOOR = 10
    RINT = 11
    EXP = 12
    SIN = 13
    COS = 14
    ADD = 15
    SUBTRACT = 16
    MULTIPLY = 17
    DIVIDE = 18
    MINIMUM = 19
    MAXIMUM = 20
    LESS = 21
    LESS_EQUAL = 22
    EQUAL = 23
    SQUARED_DIFFERENCE = 24
    SQUARE_CHANGE = 25
    SELECT = 26
    CALL = 27
    TOTAL = 28
    NEGATE = 29
    FILL = 30

def loop_matches(ufunc: np.ufunc) -> bool: ...
