"""Regret bounds as numbers with explicit constants, in NumPy float64.

Arguments are keyword-only, and losses lie in [0, 1] unless a function says otherwise.

- A bound that needs only the size of the problem takes `Values`: numbers or arrays, which
  broadcast. An array of horizons gives a whole curve in one pass, and plain numbers give a float.
- A bound that depends on the data takes `losses` of shape `[..., T, M]`, and the played `weights`
  where it needs them. It returns the bound after each round, `[..., T]`. Its `comparator` is an
  expert's index or a distribution over the experts, by default the best expert so far.

The thesis's theorems are given as corrected in this project (docs/theory.md). The printed forms
end in `_as_printed`.

docs/checking-theorems.md lists the sources whose constants were checked against their text.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
