"""Upgrades what earlier releases stored. No other code knows an older format.

Each migration works on plain JSON and spells out the values of its time, so that later changes to the records, the
defaults or the label names cannot alter it. Stage caches and downloads are still in their first format.
"""
