"""Triton kernels, as operators that AOTInductor embeds in a CUDA package.

Most program instances serve one centre. Its edges are those from first[i] up to first[i + 1], however many. In a fused
program they end at ends[i] instead, since they stand where the centre's row of the neighbour list does.
"""
