"""The evaluators and the descent in float64."""

ctypedef double real

include "evaluator.pxi"
include "dense.pxi"
include "interpreter.pxi"
include "pointwise.pxi"
include "batch.pxi"
include "curve.pxi"
include "screen.pxi"
include "polish.pxi"
include "covariance.pxi"
include "lanes.pxi"
include "penalty.pxi"
include "descent.pxi"
include "leaders.pxi"
