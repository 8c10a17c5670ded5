# Build the image from the Dockerfile, push it to your registry, and name it here.
image:
  repository: sparkyard
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
# The chart creates the class `sparkyard`, the highest that is not a system class.
priorityClassName: sparkyard
nodeSelector: {}
tolerations: []
# More flags for `sparkyard serve`.
extraArgs: []

# The policy's text, as from `--set-file policy=policy.yaml`; see docs/policy.md. It replaces the policy in
# force only when it differs from the last one that was given here. If it is not set, a first install gets one
# queue with the whole cluster. "" leaves it to you to create the ConfigMap sparkyard-policy.
# policy: ""

# Who may see all queues and applications: RBAC subjects, such as {kind: Group, name: data-eng}.
viewers: []
# Let anyone who reaches the HTTP port read everything without a token; see docs/dashboard.md.
anonymousRead: false

# See docs/monitoring.md. Prometheus must also be in networkPolicy.httpFrom.
monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  rules: false
  # The labels by which your Prometheus selects them, such as {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  grafanaDashboard: false

scheduler:
  # bundled:  a second, unmodified kube-scheduler runs in each pod and calls the extender.
  # external: a scheduler that you run calls the extender, with a client certificate.
  # none:     no extender; pods keep their scheduler and are held by their gates alone.
  mode: bundled
  name: sparkyard
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # the cluster's own version
  # Requests per second. Each placement takes two; kube-scheduler's own default is 50.
  qps: 200
  # Sparkyard picks the node for a pod that states no preference, and kube-scheduler skips its scoring.
  chooseNodes: true
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}

certificates:
  # self:         Sparkyard makes and rotates its own, in the Secret sparkyard-tls.
  # cert-manager: from the issuer below.
  # secret:       from your Secret, with tls.crt, tls.key and ca.crt.
  mode: self
  issuerRef: {kind: Issuer, name: sparkyard-ca}
  secretName: ""

networkPolicy:
  enabled: true
  # Who else may reach the HTTP and HTTPS port, and the peer port (an external scheduler): NetworkPolicy peers.
  httpFrom: []
  peerFrom: []

# How long `helm uninstall` waits for released pods to get a node.
uninstallWait: 2m
