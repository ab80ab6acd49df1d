"""Tune the network on outlined images. This module imports PyTorch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.coverage import unlabelled_target
from ..core.progress import Progress, Solver
from ..core.runtime import Array
from .adam import Adam
from .augmentation import Batch, CropSampler
from .muon import Muon
from .network import NetworkAppearance, NetworkGeometry
from .unet import UNet, computing_on, fast_precision, moved_to

_BATCH_PIXELS = 2**16
_EARLY_SIDES, _LATE_SIDES, _LATE = (64,), (64, 128, 96), 0.4
"""The sides that crops take in turn. Many small crops teach most at first. Structures are
shown larger than instances, so after a share of the steps they get larger crops too."""
_MUON_RATE, _ADAM_RATE = 0.025, 4e-3
_WARM_UP, _COOL_DOWN = 0.06, 0.7
"""The shares of all steps in which the learning rate rises from zero, and falls to it."""
_AVERAGED_SHARE = 0.025
"""The weights that are used are a running average over about this share of all steps."""
_CORE_WEIGHT, _VISIBILITY_WEIGHT = 0.5, 0.5
_AGREEMENT_FROM = 0.15
"""The share of the steps after which the network knows enough to disagree with an example."""
_BACKGROUND_FLOW_WEIGHT = 0.02
"""Flows outside objects are never followed, so they need only stay small."""


def loss_of(outputs: Tensor, targets: Tensor, weights: Tensor, completeness: Tensor) -> Tensor:
    """Cross-entropy and Dice for the regions, cross-entropy for visibility, squares for flows.

    The arguments are (n, ..., height, width), as in ``Batch``. Where objects may have been left
    unlabelled, the targets of the regions follow the network's own estimate.
    """
    classes, pixels = completeness.shape[1], (0, 2, 3)
    scalars, outlined = 2 * classes + 1, targets[:, :classes] * weights
    if completeness.min() < 1:
        regions, estimate = targets[:, : 2 * classes], outputs[:, : 2 * classes].detach().sigmoid()
        unlabelled = unlabelled_target(estimate, completeness.repeat(1, 2, 1, 1))
        targets = torch.cat([regions + (1 - regions) * unlabelled, targets[:, 2 * classes :]], 1)
    entropy = functional.binary_cross_entropy_with_logits(
        outputs[:, :scalars], targets[:, :scalars], weights, reduction="none"
    ).mean(pixels)
    sure = weights * completeness
    found, true = outputs[:, :classes].sigmoid() * sure, targets[:, :classes] * sure
    dice = (2 * (found * targets[:, :classes]).sum(pixels) + 1) / ((found + true).sum(pixels) + 1)
    loss = entropy[:classes].sum() + _CORE_WEIGHT * entropy[classes:-1].sum() + 1 - dice.mean()
    loss = loss + _VISIBILITY_WEIGHT * entropy[-1]
    if outputs.shape[1] > scalars:
        squares = (outputs[:, scalars:] - targets[:, scalars:]).square()
        emphasis = outlined + _BACKGROUND_FLOW_WEIGHT * (
            weights + outlined - targets[:, :1] * weights
        )
        loss = loss + (squares * emphasis).sum() / (emphasis.sum() + 1)
    return loss


class NetworkTrainer:
    """Takes ``steps`` steps in all. ``appearance`` gives a usable network after any of them."""

    def __init__(
        self,
        sampler: CropSampler,
        geometry: NetworkGeometry,
        encoder: Mapping[str, Array],
        steps: int,
        device: str,
    ) -> None:
        self.sampler, self._geometry = sampler, geometry
        self._steps, self._done, self._device = steps, 0, device
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            network = UNet(geometry.inputs, geometry.outputs)
        network.start_from(encoder)
        self._network = moved_to(network, device)
        kernels: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in network.named_parameters():
            # Orthogonalising the deepest stage would cost more time than all the others.
            hidden = parameter.ndim == 4 and not name.startswith(("conv1", "head", "layer3"))
            (kernels if hidden else others).append(parameter)
        self._overlaps = np.zeros((len(sampler.images), 2))
        self._muon = Muon(kernels, fast_precision(device))
        self._adam = Adam(others)
        self._state = {k: v for k, v in network.state_dict().items() if v.is_floating_point()}
        self._average = {name: value.clone() for name, value in self._state.items()}

    def train(self, until: float, use_held_out: bool) -> Solver[None]:
        """Go on until a share of all steps is done. No interim network saw held-out objects."""
        first, last = self._done, round(until * self._steps)
        while self._done < last:
            share = (self._done - first) / (last - first)
            interim = self.appearance if self._done and not use_held_out else None
            yield Progress("Training the network", share, interim=interim)
            self._step(self._batch(self._done, use_held_out))
            self._done += 1

    def _batch(self, step: int, use_held_out: bool) -> Batch:
        is_late = step >= _LATE * self._steps and not self._geometry.has_flows
        sides = _LATE_SIDES if is_late else _EARLY_SIDES
        side = sides[step % len(sides)]
        return self.sampler.batch(_BATCH_PIXELS // side**2, side, use_held_out)

    def _step(self, batch: Batch) -> None:
        inputs, targets, weights, completeness = (
            torch.from_numpy(part).to(self._device)
            for part in (batch.inputs, batch.targets, batch.weights, batch.completeness)
        )
        with computing_on(self._device):
            outputs = self._network(inputs)
        self._network.zero_grad()
        loss_of(outputs.contiguous(), targets, weights, completeness).backward()
        done = (self._done + 0.5) / self._steps
        if done > _AGREEMENT_FROM:
            self._count_overlaps(
                outputs.detach(), targets, weights * (completeness == 1), batch.images
            )
        rate = min(done / _WARM_UP, 1, (1 - done) / _COOL_DOWN)
        self._adam.step(rate * _ADAM_RATE)
        self._muon.step(rate * _MUON_RATE)
        newest = 1 / max(_AVERAGED_SHARE * self._done, 1)
        for name, value in self._state.items():
            self._average[name].lerp_(value, newest)

    def _count_overlaps(
        self, outputs: Tensor, targets: Tensor, sure: Tensor, images: Array
    ) -> None:
        classes = self._geometry.classes
        found, true = outputs[:, :classes].sigmoid() * sure, targets[:, :classes] * sure
        sums = torch.stack([2 * found * true, found + true], 1).sum((2, 3, 4))
        np.add.at(self._overlaps, images, sums.cpu().numpy())

    def agreement(self) -> dict[int, float]:
        """For each outlined image that crops were drawn from, the network's Dice on those."""
        return {
            k: float(shared / total)
            for k, (shared, total) in enumerate(self._overlaps)
            if total and self.sampler.images[k].annotations
        }

    def appearance(self) -> NetworkAppearance:
        # Variances of the batch normalisation may exceed the range of float16.
        weights = {
            name: (value.half() if value.ndim > 1 else value.clone()).cpu().contiguous().numpy()
            for name, value in self._average.items()
        }
        return NetworkAppearance(self._geometry, weights)
