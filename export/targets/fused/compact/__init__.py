"""The fused program of DPA-4C: one table for all types, polynomials as data, and one net."""
