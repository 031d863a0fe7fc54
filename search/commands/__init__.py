"""One file for each job that a user can ask for."""
