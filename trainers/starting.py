"""Weights that begin as those of a saved model, or as given word vectors."""

import torch
from safetensors import safe_open

from ..errors import ConfigError
from ..infra.places import Place
from ..infra.storage import local_file
from ..models.network import Network
from .checkpoint import read_tensors
from .job import Origin


@torch.no_grad()
def start_from(network: Network, origins: dict[str, Origin], word_vectors: Place | None) -> None:
    """Copy, and freeze if asked, what each owner had. What it lacked, such as an encoder's readout, stays new."""
    given = read_tensors(word_vectors) if word_vectors else {}
    for owner in {key.rpartition("/")[0] for key in given}:
        for matrix_VD in network.word_matrices(owner):
            matrix_VD[given[f"{owner}/ids"]] = given[f"{owner}/vectors"].to(matrix_VD.device)
    for place in {origin.weights for origin in origins.values()}:
        with local_file(place) as file, safe_open(file, "pt") as saved:
            stored = set(saved.keys())
            for name, tensor in network.tensors().items():
                origin = origins.get(owner := network.blueprint.owner(name))
                if origin is None or origin.weights != place:
                    continue
                if (old := origin.owner + name.removeprefix(owner)) not in stored:
                    continue
                weights = saved.get_tensor(old)
                if weights.shape != tensor.shape:
                    raise ConfigError(
                        f"{name} has the shape {tuple(tensor.shape)}, and {old} in {place.parent} has "
                        f"{tuple(weights.shape)}. Leave the sizes of a part with `init_from` as they were."
                    )
                tensor.copy_(weights).requires_grad_(tensor.requires_grad and not origin.frozen)
