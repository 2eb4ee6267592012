"""The public classes, with all that a local store and a cluster have in common."""
