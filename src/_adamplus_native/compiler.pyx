"""From a graph of scalar operations to code for the machine."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcpy

from _adamplus_native.machine cimport NONE, Instruction, Op

cnp.import_array()

include "graph.pxi"
include "branches.pxi"
include "chains.pxi"
include "simplify.pxi"
include "terms.pxi"
include "squares.pxi"
include "stencil.pxi"
include "fusion.pxi"
include "schedule.pxi"
