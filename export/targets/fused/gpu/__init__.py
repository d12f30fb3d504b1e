"""The arrays of a fused program, as a torch program on the Triton kernels. Importing its modules needs triton."""
