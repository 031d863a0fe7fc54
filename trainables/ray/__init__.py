"""This package runs a stage inside Ray. It holds the Tune trainable, its workers, and our uses of Ray's internals."""
