# A day of three teams on 20 nodes.
version: 1

nodes:
  - {count: 20, size: {cpu: 16, memory: 64Gi}}

jobs:
  # 30 jobs from midnight on, about 5 minutes apart. With all 12 executors, each runs about 35 minutes.
  - name: nightly
    queue: etl
    count: 30
    every: 5m
    runs: 35m
    executors: 12
    executor: {cpu: 4, memory: 14Gi}
    vary: 40%

  - name: hourly
    queue: etl
    at: 30m
    count: 23
    every: 1h
    runs: 12m
    executors: 16
    executor: {cpu: 4, memory: 14Gi}

  - name: query
    queue: analysts
    users: [ann, bob, cy, dee]
    at: 8h
    count: 200
    every: 3m
    runs: 14m
    executors: 10
    executor: {cpu: 2, memory: 7Gi}
    vary: 80%

  - name: training
    queue: research
    at: 2h
    count: 6
    every: 3h
    runs: 70m
    executors: 20
    executor: {cpu: 7, memory: 28Gi}
    driver: {cpu: 2, memory: 8Gi}
    vary: 20%
