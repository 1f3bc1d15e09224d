# Nodes with a constant factor held aside, so that the factors of a change multiply out as it is
# built and cost nothing to run.

cdef struct Term:
    double factor  # 0 for no term at all
    int node


cdef Term NOTHING = Term(0, ZERO)


cdef inline bint is_tame(double factor) noexcept:
    """Whether float32 holds even its square."""
    return 1e-18 < abs(factor) < 1e18


cdef int node_of(Graph graph, Term term) except -1:
    if term.factor == 0 or term.node == ONE:
        return graph.constant(term.factor)
    if abs(term.factor) == 1:
        return term.node if term.factor > 0 else graph.unary(Op.NEGATE, term.node)
    return graph.binary(Op.MULTIPLY, term.node, graph.constant(term.factor))


cdef inline Term scaled(Term term, double factor) noexcept:
    return Term(term.factor * factor, term.node)


cdef Term times(Graph graph, Term term, int n) except *:
    cdef Node node = graph.nodes[n]
    if term.factor == 0:
        return NOTHING
    if node.op == Op.CONSTANT and is_tame(term.factor * node.value):
        return scaled(term, node.value)
    if node.op == Op.CONSTANT or not is_tame(term.factor):
        term = Term(1, node_of(graph, term))
    if term.node == n:
        return Term(term.factor, graph.unary(Op.SQUARE, n))
    return Term(term.factor, n if term.node == ONE else graph.binary(Op.MULTIPLY, term.node, n))


cdef Term over(Graph graph, Term term, int n) except *:
    cdef Node node = graph.nodes[n]
    if term.factor == 0:
        return NOTHING
    if node.op == Op.CONSTANT and is_tame(term.factor / node.value):
        return scaled(term, 1 / node.value)
    return Term(1, graph.binary(Op.DIVIDE, node_of(graph, term), n))


cdef Term plus(Graph graph, Term a, Term b, bint loose) except *:
    cdef double common = a.factor if abs(a.factor) == abs(b.factor) else 1
    if a.factor == 0 or b.factor == 0:
        return b if a.factor == 0 else a
    if a.node == b.node:
        return Term(a.factor + b.factor, a.node)
    cdef int left = node_of(graph, Term(a.factor / common, a.node))
    cdef int right = node_of(graph, Term(b.factor / common, b.node))
    if loose:
        return Term(common, graph.link(Op.ADD, left, right))
    return Term(common, graph.binary(Op.ADD, left, right))


cdef Term either(Graph graph, int condition, Term yes, Term no) except *:
    if yes.factor == 0 and no.factor == 0:
        return NOTHING
    return Term(1, graph.select(condition, node_of(graph, yes), node_of(graph, no)))


cdef Term total(Graph graph, Term term, double length) except *:
    if term.factor == 0 or not graph.nodes[term.node].looped:
        return scaled(term, length)
    return Term(term.factor, graph.add(Op.TOTAL, term.node, NONE, NONE, length))


cdef Term growth(Graph graph, Term u, Term slope, double bend) except *:
    """u * (slope + bend * u)"""
    cdef int k = graph.constant(bend * u.factor / slope.factor)
    return Term(u.factor * slope.factor, graph.add(Op.GROWTH, u.node, slope.node, k, 0))
