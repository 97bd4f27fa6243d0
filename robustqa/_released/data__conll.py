from robustqa.ner.conll import *
