"""Views of launches and comparisons. Each is thin: what it shows is also available as plain Python."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that a script that shows nothing does not wait for ipywidgets.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
