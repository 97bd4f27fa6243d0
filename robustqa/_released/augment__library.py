from robustqa.augment.textaugment_engine import *
