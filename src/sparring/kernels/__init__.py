"""Compiles one source of per-match functions for CPU threads and for CUDA."""
