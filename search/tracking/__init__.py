"""The MLflow mirror of a study: what is sent to MLflow, the process that sends it, and the database."""
