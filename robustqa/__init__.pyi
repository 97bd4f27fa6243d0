from .cli import steps as steps
from .inference.reader import Reader as Reader
from .jobs._commands import launch as launch
from .jobs._commands import quoted as quoted
from .jobs._pipeline import Pipeline as Pipeline
from .jobs._preflight import check_machine as check_machine
from .jobs._profile import profile_text as profile_text
from .jobs._steps import plan_steps as plan_steps
from .jobs._steps import run_step as run_step
from .jobs._sweep import Sweep as Sweep

__version__: str
