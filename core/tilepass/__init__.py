"""tilepass: a compiler for Ascend tile NPUs in which everything is a plugin.

The public names are listed in `__init__.pyi`. Each is imported when first used, so that
`tilepass --help` loads neither NumPy nor sympy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
