"""Code that every layer uses: the store, the atomic writer, downloads, errors, hashing, settings and metrics."""
