"""Whether tasks pull their shared parts the same way."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import torch
from torch import Tensor

from ..models.network import Network
from .scoring import evaluating
from .update import TaskTrainer

MOST_TASKS_ALL_PAIRS = 6


def gradient_cosines(network: Network, tasks: Mapping[str, TaskTrainer], reference: str) -> dict[str, float]:
    """For two tasks and a part that both train, the cosine between the gradients of their next batches.

    Both are taken at the present weights and without dropout. Training is not disturbed.
    """
    owner_of = {id(tensor): network.blueprint.owner(name) for name, tensor in network.tensors().items()}
    trained = {name: {id(p): p for p in task.trainable(task.groups)} for name, task in tasks.items()}

    def gradients(name: str) -> dict[int, Tensor]:
        with evaluating(tasks[name].objective, gradients=True):
            return dict(zip(trained[name], tasks[name].next_gradients(list(trained[name].values())), strict=True))

    names, cosines = [reference, *(name for name in tasks if name != reference)], {}
    found: dict[str, dict[int, Tensor]] = {}
    for a, b in combinations(names, 2):
        shared = [key for key in trained[a] if key in trained[b]]
        if shared and (a == reference or len(names) <= MOST_TASKS_ALL_PAIRS):
            found = {name: found.get(name) or gradients(name) for name in (a, b)}  # two at a time, to bound memory
            products: defaultdict[str, list[Tensor]] = defaultdict(list)
            for key in shared:
                pair_2N = torch.stack([found[a][key].flatten(), found[b][key].flatten()]).double()
                products[owner_of[key]].append(pair_2N @ pair_2N.T)
            for owner, each in products.items():
                (aa, ab), (_, bb) = torch.stack(each).sum(dim=0).tolist()
                if aa * bb > 0:
                    part = re.sub(r"[^\w.-]", "_", owner.partition(".")[2])  # a table's name can be any text
                    cosines[f"cosine/{a}/{b}/{part}"] = ab / (aa * bb) ** 0.5
    return cosines
