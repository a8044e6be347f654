"""The loops that numba compiles. Callers allocate; kernels only fill arrays, without the GIL."""
