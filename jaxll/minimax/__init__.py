"""Which regret bounds can be achieved: exact games, sequential complexities and relaxations."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
