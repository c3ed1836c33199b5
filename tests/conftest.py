import gc
import os
import uuid

import pytest
import torch
from hypothesis import settings

import support
from seqloom.infra.places import Place

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# No S3 client may find the developer's account, or ask a cloud metadata address for one.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing")
os.environ["OMP_NUM_THREADS"] = "1"  # the models here are too small to gain from threads
torch.set_num_threads(1)
gc.set_threshold(100_000)  # each full collection visits every object of torch, Beam, Ray and MLflow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def config(tmp_path):
    return support.mixture(tmp_path)


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_server, tmp_path, monkeypatch):
    """An empty bucket on a server that speaks S3 on loopback."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "machine"))
    place = Place.of(f"s3://{uuid.uuid4().hex}?scheme=http&endpoint_override={s3_server}&allow_bucket_creation=true")
    place.filesystem.create_dir(place.key)
    return place


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
