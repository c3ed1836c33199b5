"""A local run listens on loopback only and contacts nobody: every socket call of every process is traced."""

import ipaddress
import re
import shutil
import subprocess

import pytest

import support


def test_a_run_on_beam_ray_and_mlflow_touches_loopback_alone(config, tmp_path):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-o", "trace"]
    train = [*support.COMMAND, "train", support.save(config, tmp_path), "train.workers=2", "tracking.enabled=true"]
    finished = subprocess.run(
        [*support.isolated(), *trace, *train], cwd=tmp_path, capture_output=True, text=True, timeout=280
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
