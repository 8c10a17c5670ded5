# Each team has its part of the cluster, and no more.
version: 1
queues:
  - {name: etl, capacity: 50%, maxCapacity: 50%}
  - {name: analysts, capacity: 30%, maxCapacity: 30%, ordering: fair}
  - {name: research, capacity: 20%, maxCapacity: 20%}
