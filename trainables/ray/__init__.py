"""A stage inside Ray: the Tune trainable and its workers."""
