# For `kube-scheduler --config`: a second, unmodified kube-scheduler in the same pod as Sparkyard.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: false
clientConnection:
  qps: 50
  burst: 100
profiles:
  - schedulerName: sparkyard
    # These two favour empty nodes, and would work against `scoring: pack`.
    plugins:
      score:
        disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
extenders:
  - urlPrefix: http://127.0.0.1:8081/extender
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    # An ignorable extender that is down lets every pod through.
    ignorable: false
    httpTimeout: 5s
