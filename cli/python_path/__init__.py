"""The folder that `dp python-path` prints. On PYTHONPATH, it makes `import deepmd` give dpaot."""
