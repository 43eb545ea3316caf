"""Several MLPs of one hidden layer, trained together in torch by Adam, with early stopping.

They are stacked along a first axis, so that on a small problem they share each step's overhead.
Importing this module imports torch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn.functional import silu

from core.numerics.device import Array, Device, like, namespace
from core.numerics.nonlinear.network import Network
from core.numerics.nonlinear.product import product
from core.numerics.nonlinear.sample import LEAST_PROGRESS, Sample
from core.numerics.row_array import spans

INPUT_RATE = 0.12
READOUT_RATE = 0.03
MOMENTA = (0.9, 0.99)
MOST_STEPS = 2000
MOST_EPOCHS = 30
# Training slows, or stops, once this many checks and this share of the steps bring no progress.
PATIENCE_CHECKS = 3
PATIENCE_SHARE = 0.25


class Ensemble:
    """Networks g(u) = silu(u W + b) R + c that start from g = 0, for inputs with norms near 1.

    Targets are divided by their root mean square in `sample`, so that their unit does not matter.
    """

    def __init__(self, sample: Sample, width: int, count: int, rng: np.random.Generator) -> None:
        self._rng, self._width, self._reference = rng, width, sample.weights
        self._device = torch.device(Device.of(sample.weights).torch_name)
        reads, writes, xp = (
            sample.inputs.shape[1],
            sample.targets.shape[1],
            namespace(sample.weights),
        )
        squares = sum(float(xp.sum(sample.targets[at] ** 2)) for at in spans(len(sample)))
        self._unit = math.sqrt(squares / (len(sample) * writes)) or 1.0
        start = [rng.standard_normal((count, rows, width), np.float32) for rows in (reads, 1)]
        start += [np.zeros((count, rows, writes), np.float32) for rows in (width, 1)]
        self._parameters = [self._tensor(one).requires_grad_() for one in start]

    def train(
        self,
        learning: Sequence[Sample],
        validation: Sequence[Sample],
        report: Callable[[], None] = lambda: None,
    ) -> tuple[int, bool]:
        """Least squares, each network on its own samples. Each keeps the weights that did best on
        its validation sample. `report` is called at each check.

        Once their mean error stops falling, they go on at a third of the pace until it stops
        again. Returns the mean steps to those weights, and whether it did stop in time.
        """
        epoch = math.ceil(max(map(len, learning)) / _batch_size(learning[0]))
        every, most = min(max(epoch, 8), 32), max(MOST_STEPS, MOST_EPOCHS * epoch)
        best = [one.detach().clone() for one in self._parameters]
        least, taken = np.ones(len(learning)), np.zeros(len(learning))
        mark, marked_at, paces = 1.0, 0, [1 / 3, 1.0]
        with _training():
            optimiser, batches = self._optimiser(), self._batches(learning)
            for steps in range(every, most + 1, every):
                for _ in range(every):
                    self._step(optimiser, next(batches), paces[-1])
                report()
                errors = np.array([self._error(*pair) for pair in enumerate(validation)])
                for index in np.flatnonzero(errors < least).tolist():
                    least[index], taken[index] = errors[index], steps
                    for kept, parameter in zip(best, self._parameters, strict=True):
                        kept[index] = parameter.detach()[index]
                if errors.mean() < mark - LEAST_PROGRESS:
                    mark, marked_at = errors.mean(), steps
                elif steps - marked_at >= max(PATIENCE_CHECKS * every, PATIENCE_SHARE * steps):
                    marked_at, paces = steps, paces[:-1]
                    # It has learnt nothing, or is overfitting, and a lower pace will not help.
                    if mark == 1 or errors.mean() > mark + 10 * LEAST_PROGRESS:
                        paces = []
                    if not paces:
                        break
        self._parameters = [one.requires_grad_() for one in best]
        return round(taken.mean()), not paces

    def finish(self, sample: Sample, steps: int) -> None:
        """So many further steps for all of them on one sample, at a pace that falls to 0."""
        with _training():
            optimiser = self._optimiser()
            batches = self._batches([sample] * len(self._parameters[0]))
            for step in range(steps):
                self._step(optimiser, next(batches), min((step + 1) / 8, 1 - step / steps))

    def networks(self) -> list[Network]:
        """Copies as they stand, on the samples' device. silu(2a) is the `gate` a (1 + tanh a)."""
        weight, bias, readout, offset = (
            like(one.detach(), self._reference) for one in self._parameters
        )
        return [
            Network("gate", w / 2, b[0] / 2, self._unit * r, self._unit * c[0])
            for w, b, r, c in zip(weight, bias, readout, offset, strict=True)
        ]

    def _tensor(self, values: object) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._device)

    def _optimiser(self) -> torch.optim.Adam:
        readout = READOUT_RATE / math.sqrt(self._width)
        rates = [INPUT_RATE, INPUT_RATE / 4, readout, readout]
        groups = [
            {"params": [parameter], "full_lr": rate}
            for parameter, rate in zip(self._parameters, rates, strict=True)
        ]
        return torch.optim.Adam(groups, betas=MOMENTA, fused=True)

    def _batches(self, samples: Sequence[Sample]) -> Iterator[list[torch.Tensor]]:
        """Stacked (inputs, targets, weights) without end, in a new order each epoch."""
        size, xp = min(map(_batch_size, samples)), namespace(self._reference)

        def positions(sample: Sample) -> Iterator[Array]:
            while True:
                order = self._rng.permutation(len(sample))[len(sample) % size :].reshape(-1, size)
                # An upload waits for a GPU, so a sample that is held there gets one an epoch.
                yield from like(order, sample.weights) if sample.is_held else order

        for chosen in zip(*map(positions, samples), strict=True):
            parts = [vars(sample[at]).values() for sample, at in zip(samples, chosen, strict=True)]
            yield [self._tensor(xp.stack(part)) for part in zip(*parts, strict=True)]

    def _step(self, optimiser: torch.optim.Adam, batch: list[torch.Tensor], pace: float) -> None:
        (weight, bias, readout, offset), (inputs, targets, weights) = self._parameters, batch
        predicted = product(silu(product(inputs, weight) + bias), readout) + offset
        errors = predicted.sub(targets, alpha=1 / self._unit)
        for group in optimiser.param_groups:
            group["lr"] = pace * group["full_lr"]
        optimiser.zero_grad()
        (errors.square().sum(dim=2) * weights).sum().backward()
        optimiser.step()

    def _error(self, index: int, validation: Sample) -> float:
        weight, bias, readout, offset = (one.detach()[index] for one in self._parameters)
        hidden = silu(product(self._tensor(validation.inputs), weight) + bias)
        predicted = product(hidden, readout) + offset
        return validation.error(like(self._unit * predicted, self._reference))


def _batch_size(sample: Sample) -> int:
    return min(len(sample), 128 if len(sample) < 8192 else 256 if len(sample) < 2**16 else 1024)


@contextmanager
def _training() -> Iterator[None]:
    """With gradients, and on one thread: the products have BLAS's, and folds run side by side."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
