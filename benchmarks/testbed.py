"""Hosts on one Linux machine, with an S3 server and an MLflow server between them, and no way out to any network.

Each host has its own network, processes, /tmp and home. It needs root, iproute2 and util-linux.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SERVICES, S3_PORT, MLFLOW_PORT, RAY_PORT = "192.0.2.1", 9000, 5000, 6379
SECRETS = {"AWS_SECRET_ACCESS_KEY": "s3-secret-4711", "RAY_AUTH_TOKEN": "ray-secret-4712" * 4}
MLFLOW_PASSWORD = "mlflow-secret-4713"
TRACKING_URI = f"http://drill:{MLFLOW_PASSWORD}@{SERVICES}:{MLFLOW_PORT}"
ENVIRONMENT = SECRETS | {
    "AWS_ACCESS_KEY_ID": "drill",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": f"http://{SERVICES}:{S3_PORT}",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
}
BIN = Path(sys.executable).parent


def isolate() -> None:
    """Start this script again in namespaces of its own. Whatever it starts then ends with it."""
    if os.getpid() != 1:
        flags = "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
        clean = {key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "RAY_", "MLFLOW_"))}
        os.execvpe("unshare", ["unshare", *flags, sys.executable, *sys.argv], clean | ENVIRONMENT)
    ip("link set lo up", "link add lan type bridge", f"addr add {SERVICES}/24 dev lan", "link set lan up")


def ip(*commands: str, inside: tuple[str, ...] = ()) -> None:
    for command in commands:
        subprocess.run([*inside, "ip", *command.split()], check=True)


def until(what: str, reached: Callable[[], object], seconds: float = 300) -> float:
    """How long it took."""
    began = time.monotonic()
    while not reached():
        if time.monotonic() > began + seconds:
            sys.exit(f"No sign of {what} after {seconds} s")
        time.sleep(0.2)
    return time.monotonic() - began


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((SERVICES, port)) == 0


class Service:
    def __init__(self, folder: Path, port: int, *arguments: object) -> None:
        self.port, self.log, self.command = port, folder / f"{port}.log", [sys.executable, "-m", *map(str, arguments)]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.log.parent, start_new_session=True
            )
        until(f"a server on port {self.port}", lambda: listening(self.port))

    def kill(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def start_services(folder: Path, bucket: str) -> tuple[Service, Service]:
    import boto3

    s3 = Service(folder, S3_PORT, "moto.server", "-H", SERVICES, "-p", S3_PORT)
    boto3.client("s3").create_bucket(Bucket=bucket)
    where = "--host", SERVICES, "--port", MLFLOW_PORT, "--allowed-hosts", f"{SERVICES}:{MLFLOW_PORT}", "--workers", 1
    stores = "--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", f"s3://{bucket}/mlflow"
    return s3, Service(folder, MLFLOW_PORT, "mlflow", "server", *where, *stores)


class Host:
    def __init__(self, folder: Path, number: int) -> None:
        self.tmp, self.address, self.link = folder / f"host{number}", f"192.0.2.{number}", f"host{number}"
        (self.tmp / "home").mkdir(parents=True)
        (self.tmp / "home" / "ray_bootstrap_config.yaml").write_text("{}")  # else Ray asks which cloud this is
        flags = "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
        script = 'mount --bind "$0" /tmp && touch /tmp/up && { sleep infinity & wait; }'
        self.process = subprocess.Popen(["unshare", *flags, "sh", "-c", script, self.tmp])
        until("a host", (self.tmp / "up").exists)
        pid, spaces = self.process.pid, f"/proc/{self.process.pid}/ns"
        self.inside = "nsenter", f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"
        ip(f"link add {self.link} type veth peer name eth0 netns {pid}", f"link set {self.link} master lan up")
        ip("link set lo up", f"addr add {self.address}/24 dev eth0", "link set eth0 up", inside=self.inside)

    def start(self, *command: object, **options: Any) -> subprocess.Popen[str]:
        environment = ["env", "--chdir=/tmp", "-u", "XDG_CACHE_HOME", "-u", "TMPDIR", "HOME=/tmp/home"]
        return subprocess.Popen([*self.inside, *environment, *map(str, command)], text=True, **options)

    def start_ray(self, head: "Host", *more: str) -> None:
        role = ["--head", f"--port={RAY_PORT}"] if head is self else [f"--address={head.address}:{RAY_PORT}"]
        sizes = "--num-cpus=1", f"--object-store-memory={100 * 2**20}", f"--node-ip-address={self.address}"
        with (self.tmp / "ray.log").open("w") as log:
            if self.start(BIN / "ray", "start", *role, *sizes, *more, stdout=log, stderr=log).wait():
                sys.exit((self.tmp / "ray.log").read_text())

    def pull_plug(self) -> None:
        """The cable goes first, so that no peer is told of a closed connection."""
        ip(f"link set {self.link} down")
        self.process.kill()
        self.process.wait()
