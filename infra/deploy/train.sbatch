#!/bin/bash
# With Seqloom's environment active: sbatch train.sbatch CONFIG [KEY=VALUE]...
# All nodes must share the config's `output`. Five minutes before the time limit, training saves a checkpoint and
# stops. Submitting again resumes.
#SBATCH --job-name=seqloom
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@300
set -euo pipefail
: "${1:?Give a config: sbatch train.sbatch CONFIG}"

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
host=$(python -c 'import ray; print(ray.util.get_node_ip_address())')
port=6379
trap 'jobs -pr | xargs -r kill || true; wait' EXIT

# Without this file in HOME, Ray's head asks the clouds' metadata addresses where it is running. The links give this
# node's workers the real home's credentials and cache. Ray's logs and sockets go here too, so the path must be short.
private=$(mktemp -d /tmp/seqloom-XXXXXX)
echo '{}' > "$private/ray_bootstrap_config.yaml"
mkdir -p "$HOME/.cache"
ln -s "$HOME"/.[!.]* "$private"

HOME=$private ray start --head --block --node-ip-address="$host" --port="$port" --include-dashboard=false \
    --temp-dir="$private" &
head=$!
until ray health-check --address="$host:$port" &> /dev/null; do
    kill -0 "$head" # ends the job if the head has failed
    sleep 1
done

if ((others = SLURM_JOB_NUM_NODES - 1)); then
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --cpu-bind=none --export=ALL \
        ray start --block --address="$host:$port" &
fi

# By default there is a worker for each GPU that the command finds, so every node must have joined first.
python - "$host:$port" "$SLURM_JOB_NUM_NODES" << 'END'
import sys, time, ray

ray.init(sys.argv[1], logging_level="ERROR")
deadline = time.monotonic() + 300
while (joined := len(ray.nodes())) < int(sys.argv[2]):
    if time.monotonic() > deadline:
        sys.exit(f"Only {joined} of {sys.argv[2]} nodes joined Ray.")
    time.sleep(1)
END

# Slurm's early TERM reaches only this shell, so Ray stays up while the command saves its checkpoint.
seqloom train "$@" cluster.address="$host:$port" &
train=$!
trap 'kill -TERM "$train"; wait "$train"; exit $?' TERM
wait "$train"
