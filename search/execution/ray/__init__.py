"""The driver's side of Ray: the cluster, and the adapter to Tune."""
