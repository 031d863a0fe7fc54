"""MLflow: what is sent, and the process that sends it."""
