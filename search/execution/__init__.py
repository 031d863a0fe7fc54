"""Ray: the cluster, and the adapter to Tune."""
