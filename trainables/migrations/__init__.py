"""Everything that knows an older stored format."""
