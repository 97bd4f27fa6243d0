"""Make a small question-answering model work on domains it has barely seen.

The public names are listed in __init__.pyi and described in docs/api.md. Each is loaded when it is first used, so
`import robustqa as rq` takes no time, although many of them need torch.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
