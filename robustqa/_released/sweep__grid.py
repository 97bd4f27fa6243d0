from robustqa.jobs.grid import *
