"""torch's fused Adam, with its state as named tensors that exist from the start."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """`torch.optim.Adam` itself imports torch's compiler, which adds seconds to start-up."""

    def __init__(self, parameters: Sequence[nn.Parameter], memory: float, epsilon: float) -> None:
        """`memory` is that of the mean squares, beta 2."""
        self._memory, self._epsilon = memory, epsilon
        self._parameters: list[Tensor] = list(parameters)
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [parameter.new_zeros(()) for parameter in parameters]

    @property
    def state(self) -> dict[str, Tensor]:
        kinds = {"mean": self._means, "square": self._squares, "step": self._steps}
        return {
            f"adam.{kind}.{index}": tensor
            for kind, tensors in kinds.items()
            for index, tensor in enumerate(tensors)
        }

    def gradients(self) -> list[Tensor]:
        """The live gradients; zeros where there has been no backward pass."""
        gradients = []
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        return gradients

    @torch.no_grad()
    def update(self, rate: float) -> None:
        """Apply the parameters' gradients, and clear them."""
        adam(
            self._parameters,
            self.gradients(),
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self._memory,
            lr=rate,
            weight_decay=0.0,
            eps=self._epsilon,
            maximize=False,
        )
        for parameter in self._parameters:
            parameter.grad = None
