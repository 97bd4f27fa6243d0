from robustqa.models.hardware import *
