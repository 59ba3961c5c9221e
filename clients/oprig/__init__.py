"""The oprig client says what to check, sends it to a service, and reads the verdict.

Its names are in `__init__.pyi`. Each is loaded on first use, so that `oprig --help` is quick.
"""

from importlib.metadata import version

import lazy_loader

__version__ = version("oprig")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
