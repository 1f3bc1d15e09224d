"""The search: from checked input, through the descent and the polish, to a result."""
