"""The work behind the commands, such as `run` and `export`, with one module for each command."""
