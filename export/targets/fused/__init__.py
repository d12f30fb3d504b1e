"""The `fused` program: tables in a reduced basis, and packed nets, for the C++ engine."""
