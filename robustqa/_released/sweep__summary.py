from robustqa.jobs.summary import *
