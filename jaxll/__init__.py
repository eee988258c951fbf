"""Online learning with expert advice and lifelong learning, batched in JAX.

The names in `__init__.pyi` load on first use, so importing the package does not import JAX.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
