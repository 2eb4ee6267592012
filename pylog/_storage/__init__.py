"""Logs on disk: the catalog, partitions and segments, and reading them. Decides no policy.

    a store       opening, identity, catalog, documents, lifecycle, directories, storage, log
    a read        snapshot > partition > view > segment > sources, decoded by reader and codecs
    file names    names, layout
    with no page  offline
    damage        gaps, resync, remains, runs
    tables        tables, and in them commits and sequences
    copies        backup, copies
    Kafka's own   broker/

Appending, syncing and recovery are the engine's, in csrc.
"""
