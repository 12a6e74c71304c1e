"""Uncertainty-aware attention (Heo et al. 2018) in JAX and Flax.

`__init__.pyi` lists the names. Each is imported on first use, so that `uajax --help` does not wait
for JAX.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("estimators")  # scikit-learn is slow to import
