from robustqa.jobs.runner import *
