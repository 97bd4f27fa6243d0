from robustqa.jobs.job import *
