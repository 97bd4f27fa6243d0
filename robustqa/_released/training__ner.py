from robustqa.ner.training import *
