from robustqa.jobs.summary import *
from robustqa.results._sweeps import SWEEP_VERSION
