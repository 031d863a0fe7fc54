"""One file for each job that a user can ask for, and the steps that several of them share."""
