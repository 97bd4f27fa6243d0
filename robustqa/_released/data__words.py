from robustqa.ner.words import *
