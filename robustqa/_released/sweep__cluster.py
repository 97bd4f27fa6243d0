from robustqa.jobs.cluster import *
