"""Runs a training stage inside Ray: the Tune trainable, its workers, and our uses of Ray's internals."""
