"""Captures on disk, and the launches and results that they hold."""

from rrlab.capture.capture import Capture, open_capture
from rrlab.capture.image_arguments import Surface, Texture
from rrlab.capture.launch import Launch
from rrlab.capture.regions import Region
from rrlab.capture.result import Result, load_result

__all__ = ["Capture", "Launch", "Region", "Result", "Surface", "Texture", "load_result", "open_capture"]
