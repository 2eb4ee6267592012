"""The long form of the tests that nothing is lost. `make soak` runs every stage in full."""
