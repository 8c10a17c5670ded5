//! Sparkyard against real etcd, kube-apiserver, kube-controller-manager, kube-scheduler and Spark.
//! Each test starts a cluster of its own.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail the test")]

mod admission;
mod applications;
mod bill;
mod cli;
mod cli_user;
mod client_orders;
mod cloud;
mod commands;
mod dashboard;
mod failover;
mod forecast;
mod foreign;
mod install;
mod lifecycle;
mod metrics;
mod modes;
mod nodes;
mod operators;
mod outage;
mod placement;
mod policy;
mod ports;
mod preemption;
mod queues;
mod quota;
mod reports;
mod shortcuts;
mod simulate;
mod spark_submit;
mod submit;
mod upgrade;
mod web;
mod why;
mod yard;
mod yarn_rest;
