"""The back end for a directory, as `_cluster` is for kafka://.

A module here completes the one of the same name in `_api`. Groups need no server: see `membership`.
"""
