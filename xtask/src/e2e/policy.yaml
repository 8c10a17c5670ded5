version: 1
images:
  default: localhost/spark:e2e
preemption:
  after: 2s
queues:
  - {name: etl, capacity: 60%, maxRunningApps: 1}
  - {name: adhoc, capacity: 40%}
