"""From a graph of scalar operations to code for the machine."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcpy

from _adamplus_native.machine cimport NONE, Instruction, Op

cnp.import_array()

include "../compiler/graph.pxi"
include "../compiler/branches.pxi"
include "../compiler/chains.pxi"
include "../compiler/simplify.pxi"
include "../compiler/terms.pxi"
include "../compiler/squares.pxi"
include "../compiler/stencil.pxi"
include "../compiler/fusion.pxi"
include "../compiler/schedule.pxi"
