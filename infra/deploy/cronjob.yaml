# Retrains every night in one pod, with Kubernetes 1.31 or later. Replace YOUR_IMAGE and YOUR_BUCKET, then:
#   kubectl create secret generic seqloom --from-env-file=FILE
#   kubectl apply -f cronjob.yaml
# FILE sets AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_DEFAULT_REGION, MLFLOW_TRACKING_URI and any MLflow login.
apiVersion: v1
kind: ConfigMap
metadata:
  name: seqloom-retrain
data:
  topics.yaml: |
    output: s3://YOUR_BUCKET/runs
    corpora:
      news:
        train: s3://YOUR_BUCKET/news/train/*.jsonl.gz
        valid: s3://YOUR_BUCKET/news/valid.jsonl.gz
    tasks:
      topic: {objective: classifier, corpus: news}
    train:
      threads: 4  # the pod's CPUs
    retrain:
      gate: {topic.accuracy: 0.005}  # how much worse than the champion a candidate may be
    tracking:
      uri: ${MLFLOW_TRACKING_URI}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: seqloom-retrain
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Exit 0 is promoted, rejected or unchanged. After exit 1, a retry goes on from the last checkpoint.
      backoffLimit: 3
      podFailurePolicy:
        rules:
          - action: Ignore  # an eviction uses up no retry
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
          - action: FailJob  # bad input or config, which no retry mends
            onExitCodes: {containerName: retrain, operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 300  # SIGTERM makes training save a checkpoint
          containers:
            - name: retrain
              image: YOUR_IMAGE
              command: [seqloom, retrain, /config/topics.yaml]
              env:
                - name: SEQLOOM_CACHE_GB  # bounds ~/.cache/seqloom
                  value: "10"
              envFrom:
                - secretRef: {name: seqloom}
              resources:
                requests: {cpu: 4, memory: 8Gi, ephemeral-storage: 20Gi}
                limits: {memory: 8Gi}
              volumeMounts:
                - {name: config, mountPath: /config, readOnly: true}
          volumes:
            - name: config
              configMap: {name: seqloom-retrain}
