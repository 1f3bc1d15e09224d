"""One problem's search, from its options to its result."""
