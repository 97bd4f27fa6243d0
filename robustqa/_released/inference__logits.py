from robustqa.results.logits import *
