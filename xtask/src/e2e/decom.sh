#!/bin/bash
# Spark's preStop hook for decommissioning: tells the executor, and waits until it has ended.
pid=$(pidof java)
kill -s PWR "$pid"
while [ -e "/proc/$pid" ]; do sleep 1; done
