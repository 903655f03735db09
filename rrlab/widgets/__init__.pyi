# The public names, each listed here alone. Type checkers read this file, and so does lazy_loader in __init__.py.

from .blocks import BlockDetail as BlockDetail
from .blocks import ErrorMap as ErrorMap
from .explorer import Explorer as Explorer
from .fragment_viewer import FragmentViewer as FragmentViewer
from .image_viewer import ImageViewer as ImageViewer
from .pickers import BlockPicker as BlockPicker
from .pickers import LaunchPicker as LaunchPicker
from .stage_viewer import StageViewer as StageViewer
from .stepper import Stepper as Stepper
