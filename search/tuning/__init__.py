"""What to train next: the plan, the graph of stages, the life of a trial, samplers and pruning. Knows no Ray."""
