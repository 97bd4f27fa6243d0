from robustqa.jobs.estimate import *
