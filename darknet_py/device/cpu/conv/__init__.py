"""Convolution. From the bottom up:

epilogue        what is done to sums as they are stored
microkernel     one register tile of a matrix product
gemm            cache blocking and packing around it; sparse skips the zeros of a connected layer's input
scaled          products whose operands are converted first: int16, and AMD's fast_inner_product
operands        chooses the kind of product for a layer, and packs its weights
implicit_gemm   any convolution as a matrix product, on patches that im2col gathers
batched         many small products in one call
winograd        3x3 and 5x5 in fewer multiplications. winograd_choice picks the tile, and transforms emits its code
winograd_weights         its weights, transformed ahead of time
winograd_on_the_fly      Winograd for few tiles, where transformed weights would take too long to read
stem, depthwise, space_to_depth, grouped      special shapes
*_updates       the weights' delta, where that needs a kernel or a product of its own
block           a 1x1, a depthwise and a 1x1 convolution in one pass
dispatch        the entries of the table of kernels, which choose among these
"""
