"""This machine and this process: processor, GPUs, compiler, files and forks."""
