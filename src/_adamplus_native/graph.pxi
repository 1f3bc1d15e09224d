# A graph of scalar operations, in which equal nodes are one node and operands come before users.

# Half a gigabyte of nodes. A fit of 10 parameters to 100,000 points takes about a quarter of them.
MOST_NODES = 1 << 24

NODE = np.dtype(
    [("value", "f8"), ("operands", "i4", 3), ("origin", "i4"), ("op", "u1"), ("flags", "u1", 7)]
)

cdef enum:
    ZERO, ONE  # the first two nodes of every graph

cdef enum:  # a node's degree in the parameters
    FIXED, AFFINE, CURVED

cdef struct Node:
    double value
    int[3] operands
    int origin  # the node whose stencil this one is part of, or else itself
    unsigned char op, degree
    unsigned char looped  # differs between the terms of a loop
    unsigned char loose  # a link of a long sum, product, minimum or maximum, free to be regrouped


class GraphTooLarge(Exception):
    """The graph would pass `MOST_NODES`."""


cdef inline uint64_t mix(uint64_t seed, uint64_t word) noexcept:
    seed = (seed ^ word) * 0x9E3779B97F4A7C15ULL  # 2 ** 64 over the golden ratio
    return seed ^ (seed >> 32)


cdef inline uint64_t bits(double value) noexcept:
    cdef uint64_t word = 0
    memcpy(&word, &value, 8)
    return word


cdef inline uint64_t node_hash(int op, int a, int b, int c, double value) noexcept:
    cdef uint64_t seed = mix(bits(value), <uint64_t>op << 24 ^ <unsigned int>c)
    return mix(mix(seed, <uint64_t>a << 32 | <unsigned int>b), 0)


cdef inline int[::1] integers(cnp.npy_intp size, int value):
    cdef int[::1] array = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT, False)
    array[:] = value
    return array


@cython.final
cdef class Graph:
    cdef readonly int size
    cdef int capacity
    cdef int origin  # given to new nodes, unless NONE
    cdef cnp.ndarray storage, table_storage
    cdef Node *nodes  # moves when a node is added
    cdef int *table  # open addressing, at most half full: a node's number plus 1, or 0

    def __init__(self, nodes=None):
        self.origin = NONE
        if nodes is not None:
            self.storage, self.size = np.ascontiguousarray(nodes, NODE), len(nodes)
        self.reserve(256)
        self.constant(0)
        self.constant(1)

    def __reduce__(self):
        return Graph, (self.view(),)

    def view(self):
        """The nodes so far, as records."""
        return self.storage[:self.size]

    cpdef int reserve(self, Py_ssize_t count) except -1:
        """Make room for more nodes."""
        cdef int n, capacity = max(self.capacity, 256)
        cdef Node *node
        if self.size + count <= self.capacity:
            return 0
        if self.size + count > MOST_NODES:
            raise GraphTooLarge
        while capacity < self.size + count:
            capacity *= 2
        cdef cnp.ndarray storage = np.empty(capacity, NODE)
        self.table_storage = np.zeros(2 * capacity, np.intc)
        if self.size:
            memcpy(storage.data, self.storage.data, self.size * sizeof(Node))
        self.storage, self.capacity = storage, capacity
        self.nodes = <Node *>cnp.PyArray_DATA(storage)
        self.table = <int *>cnp.PyArray_DATA(self.table_storage)
        cdef uint64_t place
        for n in range(self.size):
            node = &self.nodes[n]
            place = node_hash(
                node.op, node.operands[0], node.operands[1], node.operands[2], node.value
            )
            while self.table[place & (2 * capacity - 1)]:
                place += 1
            self.table[place & (2 * capacity - 1)] = n + 1
        return 0

    cdef int add(self, int op, int a, int b, int c, double value) except -1:
        if self.size == self.capacity:
            self.reserve(1)
        cdef uint64_t place = node_hash(op, a, b, c, value), mask = 2 * self.capacity - 1
        cdef Node *node
        while self.table[place & mask]:
            node = &self.nodes[self.table[place & mask] - 1]
            if (
                node.operands[0] == a and node.operands[1] == b and node.operands[2] == c
                and node.op == op and bits(node.value) == bits(value)
            ):
                return node - self.nodes
            place += 1
        node = &self.nodes[self.size]
        node.op, node.value, node.loose = op, value, False
        node.operands[0], node.operands[1], node.operands[2] = a, b, c
        node.origin = self.size if self.origin == NONE else self.origin
        self.classify(node)
        self.size += 1
        self.table[place & mask] = self.size
        return self.size - 1

    cdef inline void classify(self, Node *node) noexcept:
        cdef int k, op = node.op
        cdef int[3] degrees = [FIXED, FIXED, FIXED]
        node.looped = op == Op.COLUMN
        for k in range(3):
            if node.operands[k] != NONE:
                degrees[k] = self.nodes[node.operands[k]].degree
                node.looped |= self.nodes[node.operands[k]].looped and op != Op.TOTAL
        node.degree = max(degrees[0], degrees[1], degrees[2])
        if op == Op.PARAMETER or op == Op.PROBE:
            node.degree = AFFINE
        elif node.degree == AFFINE and not (
            op in (Op.ADD, Op.SUBTRACT, Op.NEGATE)
            or op == Op.MULTIPLY and min(degrees[0], degrees[1]) == FIXED
            or op == Op.DIVIDE and degrees[1] == FIXED
        ):
            node.degree = CURVED

    cdef inline int unary(self, int op, int a) except -1:
        return self.add(op, a, NONE, NONE, 0)

    cdef inline int binary(self, int op, int a, int b) except -1:
        return self.add(op, a, b, NONE, 0)

    cdef inline int select(self, int condition, int yes, int no) except -1:
        return self.add(Op.SELECT, condition, yes, no, 0)

    cdef inline int link(self, int op, int a, int b) except -1:
        cdef int n = self.binary(op, a, b)
        self.nodes[n].loose = True
        return n

    cpdef int constant(self, double value) except -1:
        return self.add(Op.CONSTANT, NONE, NONE, NONE, value)

    def constant_value(self, int n):
        """The number that a node stands for, or None if it is not a constant."""
        return self.nodes[n].value if self.nodes[n].op == Op.CONSTANT else None

    def leaf_values(self, int op):
        cdef int n
        return [self.nodes[n].value for n in range(self.size) if self.nodes[n].op == op]

    def leaves(self, int op, values):
        """A leaf for each value, in their shape."""
        self.reserve(values.size)
        cdef const double[::1] flat = np.ascontiguousarray(values, np.float64).ravel()
        cdef cnp.ndarray result = np.empty(values.shape, np.intp)
        cdef Py_ssize_t i
        for i in range(flat.shape[0]):
            (<Py_ssize_t *>cnp.PyArray_DATA(result))[i] = self.add(op, NONE, NONE, NONE, flat[i])
        return result

    def apply(self, int op, a=NONE, b=NONE, c=NONE, *, double value=0):
        """The node for an operation on nodes, or on intp arrays of them, which broadcast."""
        if type(a) is int and type(b) is int and type(c) is int:
            return self.add(op, a, b, c, value)
        cdef cnp.broadcast each = cnp.PyArray_MultiIterNew3(a, b, c)
        cdef Py_ssize_t i, count = cnp.PyArray_MultiIter_SIZE(each)
        self.reserve(count)
        cdef cnp.ndarray result = np.empty((<object>each).shape, np.intp)
        for i in range(count):
            (<Py_ssize_t *>cnp.PyArray_DATA(result))[i] = self.add(
                op,
                (<Py_ssize_t *>cnp.PyArray_MultiIter_DATA(each, 0))[0],
                (<Py_ssize_t *>cnp.PyArray_MultiIter_DATA(each, 1))[0],
                (<Py_ssize_t *>cnp.PyArray_MultiIter_DATA(each, 2))[0],
                value,
            )
            cnp.PyArray_MultiIter_NEXT(each)
        return result

    def accumulate(self, int op, terms):
        """As `ufunc.accumulate`, along the last axis."""
        self.reserve(terms.size)
        cdef cnp.ndarray result = np.array(terms, np.intp, order="C")
        cdef Py_ssize_t *running = <Py_ssize_t *>cnp.PyArray_DATA(result)
        cdef Py_ssize_t i, length = result.shape[result.ndim - 1]
        for i in range(cnp.PyArray_SIZE(result)):
            if i % length:
                running[i] = self.binary(op, running[i - 1], running[i])
        return result

    cpdef void redirect(self, int n, int replacement) noexcept:
        """Make `n` a copy of a later node. Only `simplify` can read the graph after that."""
        if n != replacement:
            self.nodes[n].op, self.nodes[n].loose = Op.COPY, False
            self.nodes[n].operands[0] = replacement
            self.nodes[n].operands[1] = self.nodes[n].operands[2] = NONE

    cdef int[::1] count_uses(self, outputs):
        """How many outputs and live nodes read each node."""
        cdef int[::1] uses = integers(self.size, 0)
        cdef int n, k
        for n in outputs:
            uses[n] += 1
        for n in range(self.size - 1, -1, -1):
            for k in range(3 if uses[n] else 0):
                if self.nodes[n].operands[k] != NONE:
                    uses[self.nodes[n].operands[k]] += 1
        return uses
