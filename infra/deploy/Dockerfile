# From the repository root: docker build -f infra/deploy/Dockerfile -t YOUR_IMAGE .
FROM python:3.14-slim

# KubeRay's probes call wget and bash, which the base has. Debian drops old versions, so wget has no pin.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

# ray[default] adds the job server and boto3 lets MLflow keep artifacts on S3. constraints.txt pins both.
RUN --mount=type=bind,target=/src,rw \
    pip install --no-cache-dir -c /src/constraints.txt /src "ray[default]" boto3

RUN useradd --create-home --uid 1000 seqloom
USER 1000
WORKDIR /home/seqloom
ENV RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    PYTHONUNBUFFERED=1

# Without this file, Ray's head asks the clouds' metadata addresses where it is running.
RUN echo '{}' > ~/ray_bootstrap_config.yaml

CMD ["seqloom", "--help"]
