# The sparse stencil: for each probe, new nodes for only what the moved parameter reaches.
#
# A reached node is needed as its value at the probe, or as its change from the point. Changes pass
# through sums and other linear nodes, so that terms that stay as they are cost nothing and take no
# digits away.

cdef enum:
    MOVED = 1
    CHANGE = 2


@cython.final
cdef class Stencil:
    """Extends a simplified graph, one parameter at a time."""

    cdef Graph graph
    cdef int size  # of the graph as it came
    cdef int[::1] first_user, users
    cdef int[::1] parameter_nodes
    cdef unsigned char[::1] is_reached, needs
    cdef int[::1] reached  # in the graph's order
    cdef int n_reached
    cdef int[::1] moved, change
    # A loose node is `op(rest, core)`, where the probe reaches only `core`.
    cdef int[::1] rest, core

    def __init__(self, Graph graph, int n_parameters):
        cdef int n
        self.graph, self.size = graph, graph.size
        self.is_reached, self.needs = np.zeros((2, self.size), np.uint8)
        self.reached, self.moved, self.change = np.empty((3, self.size), np.intc)
        self.rest, self.core = np.empty((2, self.size), np.intc)
        self.parameter_nodes = integers(n_parameters, NONE)
        for n in range(self.size):
            if graph.nodes[n].op == Op.PARAMETER:
                self.parameter_nodes[<int>graph.nodes[n].value] = n
        self.list_users()

    cdef int list_users(self) except -1:
        cdef int n, k, operand
        self.first_user = integers(self.size + 1, 0)
        for n in range(self.size):
            for operand in self.graph.nodes[n].operands:
                if operand != NONE:
                    self.first_user[operand] += 1
        for n in range(self.size):
            self.first_user[n + 1] += self.first_user[n]
        self.users = np.empty(self.first_user[self.size], np.intc)
        for n in range(self.size):
            for k in range(3):
                operand = self.graph.nodes[n].operands[k]
                if operand != NONE:
                    self.first_user[operand] -= 1
                    self.users[self.first_user[operand]] = n
        return 0

    def expand(self, list outputs, int fault, list squares):
        """The outputs' changes as nodes (side, output, parameter), and the worst fault of all.

        Also gives each square its spans.
        """
        cdef int i, j, k, n, side, worst = fault, d = self.parameter_nodes.shape[0]
        cdef int[:, :, ::1] changes = np.full((2, len(outputs), d), ZERO, np.intc)
        cdef int[::1] at_lower = np.empty(self.size, np.intc)
        cdef unsigned char[::1] is_residual = np.zeros(self.size, np.uint8)
        cdef Square square
        spans = {}
        for square in squares:
            is_residual[square.residual] = True
            square.spans = spans.setdefault(square.residual, [])
        for j in range(d):
            self.reach(self.parameter_nodes[j])
            for i in range(self.n_reached):
                self.needs[self.reached[i]] = MOVED if is_residual[self.reached[i]] else 0
            for n in outputs:
                self.needs[n] |= CHANGE
            self.needs[fault] |= MOVED
            self.plan()
            for side in range(2):
                self.build(self.graph.add(Op.PROBE, NONE, NONE, NONE, side * d + j))
                for k, n in enumerate(outputs):
                    changes[side, k, j] = self.change_of(n)
                if self.is_reached[fault]:
                    worst = self.graph.link(Op.MAXIMUM, worst, self.moved[fault])
                for i in range(self.n_reached):
                    n = self.reached[i]
                    if is_residual[n] and side == 0:
                        at_lower[n] = self.moved[n]
                    elif is_residual[n]:
                        span = self.graph.binary(Op.SUBTRACT, self.moved[n], at_lower[n])
                        spans[n].append((j, span))
        self.graph.origin = NONE
        return np.asarray(changes), worst

    cdef void reach(self, int n) noexcept:
        """List the nodes that depend on node `n`."""
        cdef int i
        cdef unsigned char *marks = &self.is_reached[0]
        cdef unsigned char *following
        for i in range(self.n_reached):
            marks[self.reached[i]] = False
        self.n_reached = 0
        while n != NONE:
            marks[n] = True
            self.reached[self.n_reached] = n
            self.n_reached += 1
            for i in range(self.first_user[n], self.first_user[n + 1]):
                marks[self.users[i]] = True
            following = <unsigned char *>memchr(marks + n + 1, True, self.size - n - 1)
            n = NONE if following == NULL else following - marks

    cdef inline bint reaches(self, int n) noexcept:
        return n != NONE and self.is_reached[n]

    cdef inline bint passes_changes(self, const Node *node) noexcept:
        """Whether the node is linear in the operands that are reached."""
        cdef bint first = self.reaches(node.operands[0]), second = self.reaches(node.operands[1])
        if node.op == Op.MULTIPLY:
            return first != second and not node.loose
        if node.op == Op.DIVIDE:
            return not second
        if node.op == Op.SELECT:
            return not first
        return node.op in (Op.ADD, Op.SUBTRACT, Op.NEGATE, Op.TOTAL)

    cdef inline bint moves_by_change(self, const Node *node) noexcept:
        """A dot product does. Other sums may hold NaN, or a term that dwarfs its moved value."""
        return node.loose and node.op == Op.ADD and node.degree == AFFINE

    cdef inline void need_operands(self, const Node *node, int need) noexcept:
        cdef int k
        for k in range(3):
            if self.reaches(node.operands[k]):
                self.needs[node.operands[k]] |= need

    cdef int plan(self) except -1:
        """Pass the needs down from the outputs."""
        cdef int i, n
        cdef Node node
        for i in range(self.n_reached - 1, -1, -1):
            n = self.reached[i]
            node = self.graph.nodes[n]
            if self.needs[n] & MOVED and self.moves_by_change(&node):
                self.needs[n] |= CHANGE
            if self.needs[n] & CHANGE:
                if self.passes_changes(&node):
                    self.need_operands(&node, CHANGE)
                elif node.op == Op.SQUARE:
                    self.need_operands(&node, MOVED)
                else:
                    self.needs[n] |= MOVED
            if self.needs[n] & MOVED and not self.moves_by_change(&node):
                self.split(n)
                if self.rest[n] == NONE:
                    self.need_operands(&node, MOVED)
                else:
                    self.needs[self.core[n]] |= MOVED
        return 0

    cdef int split(self, int n) except -1:
        """Gather the terms that stay from the top down, so that parameters share the work."""
        cdef int stays, moves, core = n, rest = NONE
        cdef Node node = self.graph.nodes[n]
        cdef int op = node.op
        while node.loose and node.op == op:
            stays, moves = node.operands[0], node.operands[1]
            if self.is_reached[stays]:
                stays, moves = moves, stays
            if self.is_reached[stays]:
                break
            rest = stays if rest == NONE else self.graph.binary(op, rest, stays)
            core, node = moves, self.graph.nodes[moves]
        self.rest[n], self.core[n] = rest, core
        return 0

    cdef int build(self, int probe) except -1:
        cdef int i, n
        cdef Node node
        for i in range(self.n_reached):
            n = self.reached[i]
            node, self.graph.origin = self.graph.nodes[n], n
            if self.needs[n] & MOVED and not self.moves_by_change(&node):
                self.moved[n] = probe if node.op == Op.PARAMETER else self.build_moved(n, &node)
            if self.needs[n] & CHANGE:
                self.change[n] = self.build_change(n, &node)
            if self.needs[n] & MOVED and self.moves_by_change(&node):
                self.moved[n] = self.graph.binary(Op.ADD, n, self.change[n])
        return 0

    cdef inline int moved_of(self, int n) noexcept:
        return self.moved[n] if self.reaches(n) else n

    cdef inline int change_of(self, int n) noexcept:
        return self.change[n] if self.reaches(n) else ZERO

    cdef int build_moved(self, int n, const Node *node) except -1:
        if self.rest[n] != NONE:
            return self.graph.binary(node.op, self.rest[n], self.moved[self.core[n]])
        cdef int a = self.moved_of(node.operands[0]), b = self.moved_of(node.operands[1])
        if node.loose:
            return self.graph.link(node.op, a, b)
        return self.graph.add(node.op, a, b, self.moved_of(node.operands[2]), node.value)

    cdef int build_change(self, int n, const Node *node) except -1:
        cdef int a = node.operands[0], b = node.operands[1], c = node.operands[2]
        if node.op == Op.SQUARE:
            return self.graph.binary(Op.SQUARE_CHANGE, self.moved[a], a)
        if not self.passes_changes(node):
            return self.graph.binary(Op.SUBTRACT, self.moved[n], n)
        if node.op == Op.SELECT:
            return self.graph.select(a, self.change_of(b), self.change_of(c))
        if node.op == Op.ADD or node.op == Op.SUBTRACT:
            if not self.reaches(b):
                return self.change[a]
            if not self.reaches(a):
                b = self.change[b]
                return b if node.op == Op.ADD else self.graph.unary(Op.NEGATE, b)
            if node.loose:
                return self.graph.link(node.op, self.change[a], self.change[b])
        a = self.change[a] if self.reaches(a) else a
        b = self.change[b] if self.reaches(b) else b
        return self.graph.add(node.op, a, b, NONE, node.value)
