//! Sparkyard against real etcd, kube-apiserver, kube-controller-manager, kube-scheduler and Spark.
//! Each test starts a cluster of its own.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail the test")]

mod admission;
mod applications;
mod commands;
mod failover;
mod install;
mod lifecycle;
mod nodes;
mod policy;
mod ports;
mod preemption;
mod queues;
mod reports;
mod shortcuts;
mod spark_submit;
mod yard;
