"""Geometry of anyone's activations, as NumPy arrays or torch tensors."""

from core.geometry.canonical import CanonicalAngle, canonical_angle, canonicalize
from core.geometry.fitting import FrameFitter, fit_frame
from core.geometry.frame import Frame
from core.geometry.hessian import Spectrum, hessian_product, hessian_spectrum, participation_ratio
from core.geometry.inputs import NumericsError
from core.geometry.skew import SkewResult, skew_test

__all__ = [
    "CanonicalAngle",
    "Frame",
    "FrameFitter",
    "NumericsError",
    "SkewResult",
    "Spectrum",
    "canonical_angle",
    "canonicalize",
    "fit_frame",
    "hessian_product",
    "hessian_spectrum",
    "participation_ratio",
    "skew_test",
]
