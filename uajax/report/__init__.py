"""The HTML report, and each of its figures as a function that draws on matplotlib axes.

`__init__.pyi` lists the names. Each is imported on first use, so that writing a table does not wait
for matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
