"""The evaluators and the descent in float32."""

ctypedef float real

include "evaluator.pxi"
include "dense.pxi"
include "interpreter.pxi"
include "pointwise.pxi"
include "batch.pxi"
include "curve.pxi"
include "screen.pxi"
include "lanes.pxi"
include "penalty.pxi"
include "descent.pxi"
