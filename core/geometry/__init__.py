"""Geometry of anyone's activations, as NumPy arrays or torch tensors."""

from core.geometry.fitting import FrameFitter, fit_frame
from core.geometry.frame import Frame
from core.geometry.inputs import NumericsError

__all__ = ["Frame", "FrameFitter", "NumericsError", "fit_frame"]
