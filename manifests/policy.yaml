# One queue with the whole cluster. docs/policy.md lists every key.
apiVersion: v1
kind: ConfigMap
metadata: {name: sparkyard-policy, namespace: sparkyard-system}
data:
  policy.yaml: |
    version: 1
    queues:
      - {name: default, capacity: 100%}
