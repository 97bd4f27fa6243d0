from robustqa.ner.tagging import *
