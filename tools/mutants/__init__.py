"""Tests of the tests: plant one bug at a time, and see that a test catches it."""
