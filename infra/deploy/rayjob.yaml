# Trains on 2 to 8 GPUs, with KubeRay 1.6 or later. Replace YOUR_IMAGE and YOUR_BUCKET, then:
#   kubectl create secret generic seqloom --from-env-file=FILE
#   kubectl apply -f rayjob.yaml
# FILE sets AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_DEFAULT_REGION, MLFLOW_TRACKING_URI and any MLflow login.
apiVersion: v1
kind: ConfigMap
metadata:
  name: seqloom-train
data:
  translate.yaml: |
    output: s3://YOUR_BUCKET/runs
    corpora:
      pairs:
        train: {en: s3://YOUR_BUCKET/data/train.en.gz, de: s3://YOUR_BUCKET/data/train.de.gz}
        valid: 0.01
    tasks:
      translate: {objective: seq2seq, corpus: pairs, source: en, target: de}
    train:
      workers: [2, 8]
      device: cuda
      threads: 4  # a worker pod's CPUs
    tracking:
      uri: ${MLFLOW_TRACKING_URI}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: seqloom-train
spec:
  entrypoint: seqloom train /config/translate.yaml
  backoffLimit: 2  # each retry has a new cluster, and goes on from the last checkpoint
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # as in constraints.txt
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head prepares shards and scores the model, and takes no worker
        num-gpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: YOUR_IMAGE
              env:
                - name: SEQLOOM_CACHE_GB  # bounds ~/.cache/seqloom; the command passes it on to its workers
                  value: "50"
              envFrom:
                - secretRef: {name: seqloom}
              resources:
                requests: {cpu: 4, memory: 16Gi, ephemeral-storage: 60Gi}
                limits: {cpu: 4, memory: 16Gi}
              volumeMounts:
                - {name: config, mountPath: /config, readOnly: true}
          volumes:
            - name: config
              configMap: {name: seqloom-train}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_IMAGE
                envFrom:
                  - secretRef: {name: seqloom}
                resources:
                  requests: {cpu: 4, memory: 16Gi, ephemeral-storage: 60Gi}
                  limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
