"""The one workload that real cuts, kills and the mixed load put on a store, and its check."""
