"""The names of a study's splits."""

TRAIN, DEV, TEST = "train", "dev", "test"
UNUSED = "unused"  # pairs of the training file that were the test split until a test file replaced them
SCORED = (DEV, TEST)  # the splits that candidates predict
