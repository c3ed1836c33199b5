"""The files that make a model folder an MLflow pyfunc. Writing them needs no MLflow."""

import json
import platform
from importlib import metadata

import yaml

from ..infra.places import Place
from ..infra.storage import write_text
from ..infra.tracking import without_login
from ..models.settings.blueprint import Blueprint
from ..models.settings.streams import NumberField

LOADER = f"{__package__}.serving"
VECTOR = {"type": "array", "items": {"type": "double"}}
INPUTS = {"text": {"type": "string"}, "image": {"type": "binary"}, "vector": VECTOR}
OUTPUTS = {
    "vector": VECTOR,
    "output": {"type": "string"},
    "label": {"type": "string"},
    "probabilities": {"type": "map", "values": {"type": "double"}},
}
SEARCH = {"beam": "long", "temperature": "double", "top_k": "long", "top_p": "double", "seed": "long"}
"""A signature needs a default for each, so 0 stands for one that is not given."""


def input_column(blueprint: Blueprint, task: str) -> str:
    source = next(iter(blueprint.streams(task).values())).source
    return source.medium if isinstance(source, NumberField) else "text"


def write_flavor(folder: Place, blueprint: Blueprint, default_task: str) -> None:
    columns = sorted({input_column(blueprint, task) for task in blueprint.tasks})
    params = [("method", "string", ""), ("task", "string", default_task)]
    params += [(name, kind, 0.0 if kind == "double" else 0) for name, kind in SEARCH.items()]
    signature = {
        "inputs": [INPUTS[name] | {"name": name, "required": len(columns) == 1} for name in columns],
        "outputs": [kind | {"name": name, "required": False} for name, kind in OUTPUTS.items()],
        "params": [{"name": name, "type": kind, "default": default, "shape": None} for name, kind, default in params],
    }
    python = platform.python_version()
    flavor = {"loader_module": LOADER, "python_version": python, "env": {"virtualenv": "python_env.yaml"}}
    model = {"flavors": {"python_function": flavor}, "signature": {k: json.dumps(v) for k, v in signature.items()}}
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    write_text(folder / "MLmodel", yaml.safe_dump(model))
    write_text(folder / "python_env.yaml", yaml.safe_dump(environment))
    write_text(folder / "requirements.txt", _requirement())


def _requirement() -> str:
    """Seqloom from where this one was installed. Its bare name would ask a public index for someone else's package."""
    for installed in metadata.distributions(name="seqloom"):
        if record := installed.read_text("direct_url.json"):
            url, control = without_login(json.loads(record)["url"]), json.loads(record).get("vcs_info")
            return f"seqloom @ {control['vcs']}+{url}@{control['commit_id']}\n" if control else f"seqloom @ {url}\n"
    return ""
