from robustqa.ner.tagger import *
