"""Weights that begin as those of a saved model."""

import torch
from safetensors import safe_open

from ..errors import ConfigError
from ..infra.storage import local_file
from ..models.network import Network
from .job import Origin


@torch.no_grad()
def start_from(network: Network, origins: dict[str, Origin]) -> None:
    """Copy, and freeze if asked, what each owner had. What it lacked, such as an encoder's readout, stays new."""
    tensors = network.tensors()
    for owner, origin in origins.items():
        mine = {
            origin.owner + name.removeprefix(owner): name for name in tensors if network.blueprint.owner(name) == owner
        }
        with local_file(origin.weights) as file, safe_open(file, "pt") as saved:
            for old in mine.keys() & set(saved.keys()):
                weights, tensor = saved.get_tensor(old), tensors[mine[old]]
                if weights.shape != tensor.shape:
                    raise ConfigError(
                        f"{mine[old]} has the shape {tuple(tensor.shape)}, and {old} in {origin.weights.parent} has "
                        f"{tuple(weights.shape)}. Leave the sizes of a part with `init_from` as they were."
                    )
                tensor.copy_(weights).requires_grad_(tensor.requires_grad and not origin.frozen)
