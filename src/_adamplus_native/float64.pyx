"""The evaluators and the descent in float64."""

ctypedef double real

include "../evaluators/evaluator.pxi"
include "../evaluators/dense.pxi"
include "../evaluators/interpreter.pxi"
include "../evaluators/pointwise.pxi"
include "../evaluators/batch.pxi"
include "../evaluators/curve.pxi"
include "../descent/screen.pxi"
include "../polish/polish.pxi"
include "../polish/covariance.pxi"
include "../descent/lanes.pxi"
include "../descent/penalty.pxi"
include "../descent/descent.pxi"
include "../descent/leaders.pxi"
