from robustqa.jobs.workers import *
