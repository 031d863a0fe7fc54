"""Decides what to train next: the plan of stages, the schedule, samplers, pruning and the cost model.

Nothing in this package imports Ray.
"""
