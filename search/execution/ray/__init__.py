"""This package is the driver's side of Ray. It starts or joins a cluster, and passes stages to Tune."""
