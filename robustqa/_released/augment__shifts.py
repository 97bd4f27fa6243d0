from robustqa.ner.shifts import *
