import pytest
import torch

from seqloom.trainers.optimizer import Optimizer
from seqloom.trainers.settings import TrainSettings
from seqloom.trainers.update import total_norm


@pytest.mark.parametrize("kind", ["adamw", "sgd"])
def test_steps_match_torch_optim_with_clipping_and_idle_parameters(kind):
    decay = 0.1 if kind == "adamw" else 0
    ours = {"matrix": torch.randn(5, 3), "bias": torch.randn(3), "rare": torch.randn(2, 2)}
    theirs = {name: tensor.clone().requires_grad_() for name, tensor in ours.items()}
    optimizer = Optimizer(TrainSettings(optimizer=kind, weight_decay=decay, momentum=0.9, clip=3), ours)
    groups = [{"params": [p], "weight_decay": decay * (p.dim() > 1)} for p in theirs.values()]
    plain = torch.optim.AdamW(groups, 0.1, betas=(0.9, 0.98)) if kind == "adamw" else torch.optim.SGD(groups, 0.1, 0.9)

    for step in range(9):
        names = list(ours)[: 3 if step % 3 == 0 else 2]
        gradients = [torch.randn(ours[name].shape[::-1]).t() * step / 4 for name in names]  # not contiguous
        plain.zero_grad()
        for name, gradient in zip(names, gradients, strict=True):
            theirs[name].grad = gradient.contiguous().clone()
        norm = torch.nn.utils.clip_grad_norm_(theirs.values(), 3).item()
        plain.step()
        optimizer.step([ours[name] for name in names], gradients, rate=0.1, norm=norm)
        torch.testing.assert_close(ours, theirs)


def test_the_total_norm_is_that_of_all_gradients_end_to_end():
    gradients = [torch.randn(300, 200).T, torch.randn(7), torch.tensor(3.0)]
    plain = torch.cat([gradient.flatten() for gradient in gradients]).double().norm()
    assert total_norm(gradients).item() == pytest.approx(plain.item(), rel=1e-5)
    assert total_norm([]) == 0
