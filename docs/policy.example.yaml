# yaml-language-server: $schema=policy.schema.json
# A company with a warehouse team, a research team that has GPUs, and a queue for each analyst.
version: 1

images:
  default: images.example.org/spark:4.0.1
  byVersion:
    "3.5": images.example.org/spark:3.5.7
  aliases:
    torch: images.example.org/spark-torch:12
  rewrite:
    docker.io/: images.example.org/hub/
  allow:
    - images.example.org/*
  pullSecrets: [images]

resources:
  driver:
    max: {cpu: 4, memory: 24Gi}
  executor:
    cpuLimitFactor: 1.5
    requests: {ephemeral-storage: 5Gi}
    max: {cpu: 16, memory: 96Gi}

preemption:
  after: 30s

partitions:
  gpu:
    nodeSelector: {pool: gpu}
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    scalesTo: {cpu: 128, memory: 1Ti, nvidia.com/gpu: 16}

trustedSubmitters:
  - system:serviceaccount:spark-operator:spark-operator-controller

placement:
  - queue: $requested
  - {namespaces: [airflow-*], queue: warehouse.nightly}
  - {groups: [analysts], queue: people.$user, create: true}
  - queue: default

queues:
  - name: warehouse
    capacity: 50%
    acl:
      submit: {groups: [warehouse, "system:serviceaccounts:airflow-prod"]}
    queues:
      - {name: nightly, capacity: 3w, maxRunningApps: 30, maxAttempts: 3}
      - {name: ingest, capacity: 1w, scoring: spread, minExecutors: all}
  - name: research
    capacity: 20%
    ordering: fair
    minUserShare: 25%
    partitions:
      gpu: {capacity: 100%}
  - name: people
    capacity: 20%
    maxCapacity: 60%
    childTemplate: {maxLifetime: 8h, maxApps: 20}
  - name: default
    capacity: 10%
    maxCapacity: 25%
