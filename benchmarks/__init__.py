"""Benchmarks of pylog against its peers, run with pytest."""
