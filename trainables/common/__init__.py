"""What every layer uses: the store, errors, hashing, environment variables and metrics."""
