# The same guarantees, but idle room is lent, and taken back by preemption.
version: 1
preemption: {after: 30s}
queues:
  - {name: etl, capacity: 50%}
  - {name: analysts, capacity: 30%, ordering: fair}
  - {name: research, capacity: 20%}
