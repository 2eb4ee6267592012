"""Copy topics from one store to another, exactly once."""
