"""Logs on disk: the catalog, partitions and segments, and reading them. Decides no policy."""
