"""A matrix product for training in torch, which on a CPU is NumPy's.

torch multiplies with MKL, which on AMD processors runs at under half the speed of OpenBLAS.
"""

from typing import Any

import torch


def product(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """first @ second, for matrices or for equal stacks of them."""
    return _NumpyProduct.apply(first, second) if first.is_cpu else first @ second


def _multiplied(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(first.detach().numpy() @ second.detach().numpy())


class _NumpyProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(first, second)
        return _multiplied(first, second)

    @staticmethod
    def backward(context: Any, slope: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor]:
        first, second = context.saved_tensors
        of_first = _multiplied(slope, second.mT) if context.needs_input_grad[0] else None
        return of_first, _multiplied(first.mT, slope)
