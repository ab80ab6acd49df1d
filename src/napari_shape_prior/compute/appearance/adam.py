"""Adam, through PyTorch's function and not its optimiser class.

Making any of those classes imports Triton. On Linux that crashes a process in which Mesa has
loaded its own LLVM for OpenGL, as it has in napari.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

_BETAS, _EPSILON = (0.9, 0.99), 1e-8
"""The second moment forgets faster than usual, since training has only some hundred steps."""


class Adam:
    """Optimises any parameters, with no weight decay."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = list(parameters)
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [torch.zeros((), device=parameter.device) for parameter in parameters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        assert len(gradients) == len(self._parameters)
        adam(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=_BETAS[0],
            beta2=_BETAS[1],
            lr=rate,
            weight_decay=0,
            eps=_EPSILON,
            maximize=False,
        )
