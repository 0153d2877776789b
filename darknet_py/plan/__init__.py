"""A pass as a plain list of operations over tensors.

operations   tracing: a layer's calls of kernels become the list
fusion       rewrites that merge operations or drop them
in_place     the rewrite that lets convolutions write straight into a route
memory       which tensors take turns at which block of memory
packed       the cache of rearranged weights
execution    turning the list into launches, and running them
eager        layers that must be called anew in each pass
"""
