"""A pass as a plain list of operations over tensors.

`network/passes.py` takes a network through these files, in this order:

operations      tracing: the layers' calls of kernels become the list
eager           a layer that cannot be traced becomes one operation, which calls it anew in each pass
fusion          rewrites that merge operations or drop them
in_place        the rewrite that lets convolutions write straight into a route
blocks          the rewrites that fuse the blocks of mobile networks, and that allow 16-bit products
packed          the cache of rearranged weights
launches        merging small launches, for a GPU
second_outputs  the rewrite with which a convolution does the next operation's work as it stores, for a GPU
memory          which tensors take turns at which block of memory
execution       turning the list into launches, binding them to memory, and running them

A *place* is an operation's index in the list. A *stage* is a named part of the list that can be run by itself, such as
"forward". A *transient* tensor, such as an output, is written anew by each pass, so it can share memory. The others,
such as weights, are *persistent*. A *pinned* tensor is a transient one that is read from outside the list, so no
rewrite may drop or move it.
"""
