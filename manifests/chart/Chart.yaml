apiVersion: v2
name: sparkyard
description: YARN-style capacity queues for Spark, beside the stock kube-scheduler
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
