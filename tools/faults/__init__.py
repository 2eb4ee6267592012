"""Faults injected under the real engine: failing file calls, and a disk that loses power."""
