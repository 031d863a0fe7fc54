"""The steps that several commands share: opening a study, training its stages, selecting, and reporting."""
