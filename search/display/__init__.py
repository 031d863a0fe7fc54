"""Shows a command's progress in a terminal, a log file or a notebook."""
