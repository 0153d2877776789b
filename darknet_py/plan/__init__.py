"""A pass as a list of operations: tracing, fusion, memory planning and execution."""
