"""Triton kernels, as operators that AOTInductor embeds in a CUDA package.

Each program instance serves one centre: its edges are those from first[i] up to first[i + 1], however many.
"""
