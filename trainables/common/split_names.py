"""The names of a study's splits."""

TRAIN, DEV, TEST = "train", "dev", "test"
UNUSED = "unused"  # pairs of the training file that were the test split until a test file replaced them
OVER_LIMIT = "over-limit"  # training pairs that `target.limit` leaves out
FOLD = "fold-"  # followed by the fold's number, from 1
SCORED = (DEV, TEST)  # the splits that candidates predict
