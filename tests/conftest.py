import os

import pytest
import torch
from hypothesis import settings

import support

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["OMP_NUM_THREADS"] = "1"  # the models here are too small to gain from threads
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def config(tmp_path):
    return support.mixture(tmp_path)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
