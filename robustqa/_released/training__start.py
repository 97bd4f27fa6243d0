from robustqa.training.identity import *
