"""Which trial comes next. Each sampler is rebuilt from the record on every run."""
