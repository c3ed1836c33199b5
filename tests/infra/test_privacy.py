"""A local run listens on loopback only and contacts nobody: every socket call of every process is traced."""

import ipaddress
import re
import shutil
import subprocess

import pytest

import support

# The run gets a network of its own, so that a failure here sends nothing anywhere. It has an address besides
# loopback, since a program that finds none might bind loopback for that reason alone.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c"]
ISOLATED += [
    'ip link set lo up && ip addr add 192.0.2.1/32 dev lo && ip route add default dev lo src 192.0.2.1 && exec "$@"'
]


def test_a_run_on_beam_ray_and_mlflow_touches_loopback_alone(config, tmp_path):
    if not all(map(shutil.which, ["unshare", "ip", "strace"])) or subprocess.run([*ISOLATED, "sh", "true"]).returncode:
        pytest.skip("needs strace, iproute2 and network namespaces")
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-o", "trace"]
    train = [*support.COMMAND, "train", support.save(config, tmp_path), "train.workers=2", "tracking.enabled=true"]
    finished = subprocess.run(
        [*ISOLATED, "sh", *trace, *train], cwd=tmp_path, capture_output=True, text=True, timeout=280
    )
    assert finished.returncode == 0, finished.stderr

    calls = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses
    assert [a for a in addresses if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback] == []
    assert "htons(53)" not in calls  # no name is looked up, even through a resolver on loopback
    assert (tmp_path / "runs" / "mlflow.db").exists()
    ours = r"Fitting |Tokenising |Run |Starting Ray Train |update \d+|Scoring "
    assert [line for line in finished.stderr.splitlines() if not re.match(ours, line)] == []
