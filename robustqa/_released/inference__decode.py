from robustqa.results.decode import *
