"""What a map does to given directions: estimates free of the fit's noise, intervals and verdicts.

The image Mv of a unit direction has three orthogonal parts: along v, on the other traits, and
outside all traits. Each verdict is a statement about their sizes, and is given only where the
intervals exclude every other.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import xarray as xr

from core.numerics.device import to_numpy
from core.numerics.ratios import ratio
from core.operators.column_scales import scaled_operator, scales_of
from core.operators.noise_terms import Products, Terms
from core.operators.operator import is_imported
from core.operators.sampling_noise import Probe, SamplingNoise
from core.study.intervals import with_bounds
from core.study.steps import Output

LEAST_COSINE = 0.7
MOST_GAIN_CHANGE = 0.25
# Half precision rounds a unit trait by about a third of this.
LEAST_INDEPENDENCE = 1e-3
VERDICTS = ("maintained", "re-weighted", "rotated", "re-encoded", "discarded")
PARTS = ("whole", "across", "others", "outside")

OUTPUTS = {
    "gain": Output("Gain", "‖Mv‖ for the true map M and unit v, with the fit's noise taken out"),
    "cosine": Output("Cosine of output and input", "cos(Mv, v), likewise"),
    "self_gain": Output("Gain along itself", "v·Mv: 1 for a copy, and 0 if nothing of v is kept"),
    "other_traits_share": Output(
        "Share on other traits", "Of ‖Mv‖²: in the span of v and the traits, but not along v"
    ),
    "outside_share": Output("Share outside all traits", "Of ‖Mv‖²: outside that span"),
    "unseen": Output(
        "Allowance for what is unseen",
        "How far the part of v that the inputs do not resolve may move Mv. Intervals include it",
    ),
    "fitted_gain": Output("Fitted gain", "‖Wv‖ for the ridge map W, with its shrinkage and noise"),
    "fitted_cosine": Output("Fitted cosine", "cos(Wv, v)"),
    "copy_gain": Output(
        "Fitted gain of an exact copy",
        "What `fitted_gain` would be if M were the identity, with the real residuals' noise",
    ),
    "copy_cosine": Output("Fitted cosine of an exact copy", "The same for `fitted_cosine`"),
    "zero_gain": Output("Fitted gain of zero", "What `fitted_gain` would be from that noise alone"),
    "copied": Output(
        "Share of an exact copy",
        "v·Wv over what the same fit gives for an exact copy: 1 for a copy, and 0 for zero. It "
        "describes only the part of v that the fit has seen, and so needs far fewer inputs",
    ),
    "verdict": Output(
        "Verdict", "The one fate that the intervals allow, `inconclusive`, or `withheld`"
    ),
    "could_be": Output("Could be", "The fates that the intervals allow, joined by commas"),
}


@dataclass(frozen=True)
class _Frame:
    """Unit `directions` (d, k), orthonormal columns for the traits' `span` (d, t), and the unit
    part of each direction that lies `beyond` that span, or 0."""

    directions: np.ndarray
    span: np.ndarray
    beyond: np.ndarray

    @classmethod
    def of(cls, directions: np.ndarray, traits: np.ndarray) -> "_Frame":
        span = scipy.linalg.orth(traits, LEAST_INDEPENDENCE) if traits.shape[1] else traits
        beyond = directions - span @ (span.T @ directions)
        length = np.linalg.norm(beyond, axis=0)
        return cls(directions, span, beyond / np.where(length > LEAST_INDEPENDENCE, length, np.inf))

    def parts(self, images: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each image's size along its own direction, and its `PARTS` as vectors."""
        along = (self.directions * images).sum(axis=0)
        outside = images - self.span @ (self.span.T @ images)
        outside -= self.beyond * (self.beyond * images).sum(axis=0)
        across = images - self.directions * along
        return along, dict(zip(PARTS, (images, across, across - outside, outside), strict=True))


@dataclass(frozen=True)
class _Sizes:
    """(k, 3) of estimate, lower and upper bound: the image `along` its direction, and the length
    of each of its `parts`."""

    along: np.ndarray
    parts: dict[str, np.ndarray]

    @property
    def cosine(self) -> np.ndarray:
        along, across = self.along, self.parts["across"]
        corners = np.cos(np.arctan2(across[:, None, 1:], along[:, 1:, None]))
        estimate = ratio(along[:, 0], np.hypot(along[:, 0], across[:, 0]))
        return np.column_stack([estimate, corners.min(axis=(1, 2)), corners.max(axis=(1, 2))])

    def allowed(self, least_gain: float) -> np.ndarray:
        """(k, verdicts): whether the bounds hold an image with that fate."""
        (_, low, high), (_, least, most) = self.parts["whole"].T, self.cosine.T
        others, outside = self.parts["others"], self.parts["outside"]
        there, forward = (high >= least_gain) & (high > 0), most >= LEAST_COSINE
        off_its_line = there & (least < LEAST_COSINE) & (most > -LEAST_COSINE)
        resized = (low < 1 - MOST_GAIN_CHANGE) | (high > 1 + MOST_GAIN_CHANGE)
        return np.column_stack(
            [
                there & forward & (high >= 1 - MOST_GAIN_CHANGE) & (low <= 1 + MOST_GAIN_CHANGE),
                there & (forward & resized | (least <= -LEAST_COSINE)),
                off_its_line & (others[:, 2] > outside[:, 1]),
                off_its_line & (outside[:, 2] >= others[:, 1]),
                (low < least_gain) | (low == 0),
            ]
        )


def fates_of(
    probe: Probe, directions: np.ndarray, dim: str, least_gain: float, chosen: bool = False
) -> xr.Dataset:
    """The `OUTPUTS`, along `dim`, of the columns of `directions` (d, k) under the probe's arm.

    Below `least_gain`, a direction is discarded. Directions that were `chosen` by their fitted
    images may have been picked for their noise, and are allowed the most that this could add.
    An imported operator is taken as exact, and has no intervals or controls.
    """
    study, scales = probe.study, scales_of(probe.study)
    frame = _Frame.of(scales.directions(directions), scales.directions(study.traits[1]))
    inputs = scales.as_inputs(frame.directions)
    fitted = to_numpy(scaled_operator(study, probe.arm) @ study.device.put(inputs)).astype(float)
    along, parts = frame.parts(fitted)
    lengths = {name: np.linalg.norm(part, axis=0) for name, part in parts.items()}
    found = {"fitted_gain": lengths["whole"], "fitted_cosine": ratio(along, lengths["whole"])}
    if imported := is_imported(study):
        exact = {name: np.outer(length, [1, 1, 1]) for name, length in lengths.items()}
        sizes = _Sizes(np.outer(along, [1, 1, 1]), exact)
        found["unseen"] = unknown = along * np.nan
        copy = dict.fromkeys(("along", "gain", "zero", "half"), unknown)
    else:
        sizes, found["unseen"], copy = _measured(probe, frame, inputs, chosen)
    others, outside = (sizes.parts[name][:, 0] ** 2 for name in ("others", "outside"))
    energy, allowed = sizes.along[:, 0] ** 2 + others + outside, sizes.allowed(least_gain)
    could_be = np.array([", ".join(np.compress(row, VERDICTS)) for row in allowed], object)
    found |= {
        "copy_gain": copy["gain"],
        "copy_cosine": ratio(copy["along"], copy["gain"]),
        "zero_gain": copy["zero"],
        "other_traits_share": ratio(others, energy),
        "outside_share": ratio(outside, energy),
        "verdict": np.where(allowed.sum(axis=1) == 1, could_be, "inconclusive"),
        "could_be": could_be,
    }
    result = xr.Dataset({name: (dim, values) for name, values in found.items()})
    estimates = {
        "gain": sizes.parts["whole"],
        "cosine": sizes.cosine,
        "self_gain": sizes.along,
        "copied": ratio(
            along[:, None] + np.outer(copy["half"], [0, -1, 1]), copy["along"][:, None]
        ),
    }
    for name, values in estimates.items():
        result[name] = dim, values[:, 0]
        result[f"{name}_interval"] = with_bounds(dim, values[:, 1:] * (np.nan if imported else 1))
    return result


def _measured(
    probe: Probe, frame: _Frame, inputs: np.ndarray, chosen: bool
) -> tuple[_Sizes, np.ndarray, dict[str, np.ndarray]]:
    """The images' sizes, the allowance that their bounds include, and the `_controls`."""
    put, n_traits, count = probe.study.device.put, frame.span.shape[1], inputs.shape[1]
    along, parts = frame.parts(probe.images(probe.fit, inputs))
    squares = {name: (part**2).sum(axis=0) for name, part in parts.items()}
    lines = [parts[name] / np.sqrt(np.where(own > 0, own, 1)) for name, own in squares.items()]
    # Every line lies in the traits' span, plus two axes that are its direction's own.
    axes = (frame.beyond, lines[PARTS.index("outside")])
    makeups = [_makeup(line, frame.span, axes) for line in (frame.directions, frame.beyond, *lines)]
    makeups = [list(map(put, one)) for one in makeups]

    def terms(rows: Products) -> list[Terms]:
        spanned, on_axes = rows.of_residuals[:, :n_traits], rows.of_residuals[:, n_traits:]
        first, second = on_axes[:, :count], on_axes[:, count:]
        along = [spanned @ on_span + first * a + second * b for on_span, a, b in makeups]
        return [
            Terms(rows.of_inputs[:, :count], [rows.residuals, spanned], along),
            Terms(rows.of_inputs[:, count:], [rows.residuals], along[:1]),
        ]

    weights = [probe.row_weights(fit, inputs) for fit in (probe.fit, probe.ridge)]
    whole, spanned, own, beyond, *on_lines, ridge_whole, ridge_own = probe.noise(
        probe.study.device.xp.concat(weights, axis=1), put(np.hstack([frame.span, *axes])), terms
    )
    within = spanned.plus(beyond)
    noises = whole, whole.plus(own, -1), within.plus(own, -1), whole.plus(within, -1)
    unseen = probe.unseen(inputs)
    allowance = (unseen + chosen * _picked_noise(probe, whole))[:, None] * [-1, 1]
    lengths = {
        name: np.column_stack(
            [
                noise.length(squares[name]),
                (noise.length_interval(squares[name], line.high) + allowance).clip(0),
            ]
        )
        for name, noise, line in zip(PARTS, noises, on_lines, strict=True)
    }
    bounds = along[:, None] + np.outer(own.t * np.sqrt(own.high), [-1, 1]) + allowance
    controls = _controls(probe, frame.directions, inputs, ridge_whole, ridge_own)
    return _Sizes(np.column_stack([along, bounds]), lengths), unseen, controls


def _makeup(lines: np.ndarray, span: np.ndarray, axes: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    """The coefficients of `lines` (d, k) on the columns of `span`, and then of what is left of each
    on its own column of each of the `axes` (d, k) in turn."""
    found = [span.T @ lines]
    left = lines - span @ found[0]
    for axis in axes:
        found.append((axis * left).sum(axis=0))
        left = left - axis * found[-1]
    return found


def _picked_noise(probe: Probe, noise: SamplingNoise) -> np.ndarray:
    """About how much longer the noise can be along the worst of all r directions than along a given
    one: √(r ‖V‖₂), as for the largest singular value of a random matrix."""
    return np.sqrt(len(probe.fit.spectrum) * noise.concentration * noise.high)


def _controls(
    probe: Probe,
    directions: np.ndarray,
    inputs: np.ndarray,
    whole: SamplingNoise,
    own: SamplingNoise,
) -> dict[str, np.ndarray]:
    """What the ridge fit gives for an exact copy and for zero, and the half-width of its gain along
    each direction itself: from its noise in the `whole` image, and along that `own` line."""
    copies = scales_of(probe.study).as_answers(probe.copies(probe.ridge, inputs))
    return {
        "along": (directions * copies).sum(axis=0),
        "gain": np.sqrt((copies**2).sum(axis=0) + whole.middle),
        "zero": np.sqrt(whole.middle),
        "half": own.t * np.sqrt(own.high),
    }
