"""AdamW and SGD over whichever parameters an update touches, with one state for each parameter name.

torch.optim would import the compiler (seconds of start-up) and keys its state by position; this calls the same
fused kernel directly.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .settings import TrainSettings

ADAM_EPSILON = 1e-8


class Optimizer:
    def __init__(self, settings: TrainSettings, named: Mapping[str, Tensor]) -> None:
        self.settings = settings
        self._names = {id(tensor): name for name, tensor in named.items()}
        self.state: dict[str, Tensor] = {}
        """By "PARAMETER/SLOT". A parameter gets its slots at its first update."""

    @torch.no_grad()
    def step(self, parameters: Sequence[Tensor], gradients: list[Tensor], *, rate: float, norm: float) -> None:
        """`norm` is that of all the gradients together. Weight decay is decoupled, and spares biases and gains."""
        excess = norm / self.settings.clip if 0 < self.settings.clip < norm else None
        for is_matrix in (True, False):
            chosen = [i for i, parameter in enumerate(parameters) if (parameter.dim() > 1) == is_matrix]
            if chosen:
                apply = self._adamw if self.settings.optimizer == "adamw" else self._sgd
                decay = (self.settings.weight_decay or 0.0) * is_matrix
                apply([parameters[i] for i in chosen], [gradients[i] for i in chosen], rate, decay, excess)

    def _adamw(
        self, parameters: list[Tensor], gradients: list[Tensor], rate: float, decay: float, excess: float | None
    ) -> None:
        steps = self._slots(parameters, "step", scalar=True)
        torch._foreach_add_(steps, 1)
        beta1, beta2 = self.settings.betas
        torch._fused_adamw_(
            parameters,
            [gradient.contiguous() for gradient in gradients],  # the kernel ignores strides
            self._slots(parameters, "mean"),
            self._slots(parameters, "square"),
            [],
            steps,
            lr=rate,
            beta1=beta1,
            beta2=beta2,
            weight_decay=decay,
            eps=ADAM_EPSILON,
            amsgrad=False,
            maximize=False,
            grad_scale=None if excess is None else steps[0].new_full((), excess, dtype=torch.float32),
        )

    def _sgd(
        self, parameters: list[Tensor], gradients: list[Tensor], rate: float, decay: float, excess: float | None
    ) -> None:
        if excess:
            torch._foreach_div_(gradients, excess)
        if self.settings.momentum:
            velocities = self._slots(parameters, "velocity")
            torch._foreach_mul_(velocities, self.settings.momentum)
            torch._foreach_add_(velocities, gradients)
            gradients = velocities
        if decay:
            torch._foreach_mul_(parameters, 1 - rate * decay)
        torch._foreach_add_(parameters, gradients, alpha=-rate)

    def _slots(self, parameters: Sequence[Tensor], slot: str, *, scalar: bool = False) -> list[Tensor]:
        keys = [f"{self._names[id(parameter)]}/{slot}" for parameter in parameters]
        for key, parameter in zip(keys, parameters, strict=True):
            if key not in self.state:
                self.state[key] = parameter.new_zeros(() if scalar else parameter.shape)
        return [self.state[key] for key in keys]
