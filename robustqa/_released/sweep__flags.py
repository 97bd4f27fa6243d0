from robustqa.jobs.flags import *
