"""These modules answer questions about a matrix: which stacks fit, and how two matrices differ."""
