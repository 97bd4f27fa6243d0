from robustqa.jobs.store import *
