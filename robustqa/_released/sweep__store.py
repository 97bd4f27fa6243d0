from robustqa.jobs.ledger import *
