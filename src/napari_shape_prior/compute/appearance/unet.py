"""The network's layers: the first blocks of a ResNet-18, and a light U-Net decoder.

The encoder keeps the names of ``timm/resnet18.a1_in1k`` (He et al., 2016), so that its weights load
directly. It is defined here, and so cannot change under a saved model. This module imports PyTorch.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.runtime import Array, thread_count

_ENCODER_WIDTHS = (64, 64, 128, 256)
"""Of the stem and three stages, at a half, a quarter, an eighth and a sixteenth of the input."""
_DECODER_WIDTHS = (32, 32, 64, 64)
_SUBPIXELS = 2
"""The decoder stops at half the resolution. Each of its pixels predicts two by two."""
_MAX_THREADS = torch.get_num_threads()
"""PyTorch's own choice, which follows the physical cores and OMP_NUM_THREADS."""


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _convolution(outputs, outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return (residual + self.downsample(x)).relu_()


class UNet(nn.Module):
    """Takes (n, inputs, height, width), with both sides multiples of 16, to (n, outputs, ...).

    Each stage has one block of ResNet's two. In equal time, twice the steps gain more.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stem, first, second, third = _ENCODER_WIDTHS
        self.conv1, self.bn1 = _convolution(inputs, stem, 7, 2), nn.BatchNorm2d(stem)
        self.layer1 = nn.Sequential(_ResidualBlock(stem, first))
        self.layer2 = nn.Sequential(_ResidualBlock(first, second))
        self.layer3 = nn.Sequential(_ResidualBlock(second, third))
        self.lateral = nn.ModuleList(
            nn.Conv2d(wide, narrow, 1) for wide, narrow in zip(_ENCODER_WIDTHS, _DECODER_WIDTHS)
        )
        self.decoder = nn.ModuleList(
            nn.Sequential(_convolution(own, finer), nn.BatchNorm2d(finer), nn.ReLU(inplace=True))
            for own, finer in zip(_DECODER_WIDTHS, (_DECODER_WIDTHS[0], *_DECODER_WIDTHS))
        )
        self.head = nn.Conv2d(_DECODER_WIDTHS[0], outputs * _SUBPIXELS**2, 1)
        with torch.no_grad():  # subpixels start out equal, or the output has a chequered pattern
            count = _SUBPIXELS**2
            self.head.weight.copy_(self.head.weight[::count].repeat_interleave(count, 0))
            nn.init.zeros_(self.get_parameter("head.bias"))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        features = [self.bn1(self.conv1(x)).relu_()]
        x = functional.max_pool2d(features[0], 3, 2, 1)
        for stage in (self.layer1, self.layer2, self.layer3):
            x = stage(x)
            features.append(x)
        x = self.decoder[-1](self.lateral[-1](features[-1]))
        for level in reversed(range(len(features) - 1)):
            coarse = functional.interpolate(x, scale_factor=2.0)
            x = self.decoder[level](self.lateral[level](features[level]) + coarse)
        return functional.pixel_shuffle(self.head(x), _SUBPIXELS).float()

    def start_from(self, pretrained: Mapping[str, Array]) -> None:
        """Take ResNet-18's weights, or those of an earlier network as far as they fit.

        Input with another number of channels starts out as the mean of its channels.
        """
        own = {name: value for name, value in self.state_dict().items() if value.ndim}
        encoder = [name for name in own if name.startswith(("conv1", "bn1", "layer"))]
        weights = {name: torch.tensor(pretrained[name]) for name in own if name in pretrained}
        inputs = self.conv1.in_channels
        if "conv1.weight" in weights and weights["conv1.weight"].shape[1:2] != (inputs,):
            grey = weights["conv1.weight"].sum(1, keepdim=True)
            weights["conv1.weight"] = grey.repeat(1, inputs, 1, 1) / inputs
        if any(name not in weights or weights[name].shape != own[name].shape for name in encoder):
            raise ValueError(
                "The encoder's file does not hold a ResNet-18. "
                "Use model.safetensors of timm/resnet18.a1_in1k."
            )
        fitting = {name: value for name, value in weights.items() if value.shape == own[name].shape}
        self.load_state_dict(fitting, strict=False)


def moved_to(network: UNet, device: str) -> UNet:
    """The network on a device, in the memory layout that is fastest there."""
    if not getattr(torch, device).is_available():
        raise ValueError(
            f"PyTorch finds no {device} device. Install a build of PyTorch for your GPU, "
            "or leave the device at cpu."
        )
    module: Any = network
    return module.to(device, memory_format=torch.channels_last)


def fast_precision(device: str) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is far slower than float32."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def computing_on(device: str) -> AbstractContextManager[Any]:
    """Run layers in the fast precision, on as many threads as the caller may use."""
    torch.set_num_threads(min(thread_count(), _MAX_THREADS))
    enabled = fast_precision(device) == torch.bfloat16
    return torch.autocast("cuda" if device == "cuda" else "cpu", torch.bfloat16, enabled)
