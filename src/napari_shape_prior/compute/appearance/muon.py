"""Muon (Jordan et al., 2024): momentum whose update of each weight matrix is orthogonalised.

In the few hundred steps that a user waits for, it gets much further than Adam. PyTorch's own
version takes no convolutions, and always computes in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 4
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
"""The odd quintic of the Newton-Schulz iteration, which takes singular values to about one."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """A matrix with the same singular vectors, and singular values of roughly one."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix


class Muon:
    """Optimises convolution kernels (outputs, inputs, height, width), computing in ``dtype``."""

    def __init__(self, kernels: Sequence[Tensor], dtype: torch.dtype) -> None:
        self._kernels, self._dtype = kernels, dtype
        self._momenta = [torch.zeros_like(kernel) for kernel in kernels]
        self._sizes = [float(kernel.detach().square().mean().sqrt()) for kernel in kernels]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Change each kernel by about the fraction ``rate`` of its initial size.

        Pretrained weights are ten times as large as new ones, so no absolute rate suits both.
        """
        for kernel, momentum, size in zip(self._kernels, self._momenta, self._sizes):
            assert kernel.grad is not None
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            nesterov = kernel.grad.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1)
            update = orthogonalised(nesterov.flatten(1).to(self._dtype))
            kernel.add_(
                update.reshape(nesterov.shape).permute(0, 3, 1, 2),
                alpha=-rate * size * max(update.shape) ** 0.5,
            )
