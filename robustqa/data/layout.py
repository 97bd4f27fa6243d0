"""The names of the course's data folders, and where the built-in sample is."""

from pathlib import Path

INDOMAIN_TRAIN = "indomain_train"
INDOMAIN_VAL = "indomain_val"
TRAIN = "oodomain_train"
DEV = "oodomain_val"
TEST = "oodomain_test"
TARGET_SPLITS = (TRAIN, DEV, TEST)
SPLITS = (INDOMAIN_TRAIN, TRAIN, INDOMAIN_VAL, DEV, TEST)  # in the order train, dev, test

# The files that the course puts in the two in-domain folders, and in the three others.
COURSE_INDOMAIN = ("squad", "nat_questions", "newsqa")
COURSE_TARGETS = ("race", "relation_extraction", "duorc")

SAMPLE = Path(__file__).parent / "sample"
