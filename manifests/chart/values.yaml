# Make the image with `cargo xtask dist`, push it to your registry, and name it here.
image:
  repository: sparkyard
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The mode of a namespace without the label sparkyard.io/mode: enforce, observe or "off"; see docs/rollout.md.
defaultMode: enforce

# With the bundled scheduler, one more replica runs without it, so that admission outlasts a broken scheduler.
replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
# `sparkyard` stands for the chart's own class: the highest that is not a system class, which preempts no pod.
priorityClassName: sparkyard
nodeSelector: {}
tolerations: []
affinity: {}
# If this is empty, the pods prefer different nodes.
topologySpreadConstraints: []
podAnnotations: {}
podLabels: {}
# These two are laid over the restricted Pod Security profile. The user is 65532, except on OpenShift.
podSecurityContext: {}
securityContext: {}
# For an API server that cannot reach pods' addresses. Each pod then needs a node of its own.
hostNetwork: false
ports: {webhook: 8443, peer: 8444, http: 8080, extender: 8081, scheduler: 10259}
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

# For the dashboard and the APIs; see docs/dashboard.md. The controller must also be in networkPolicy.httpFrom.
ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret with the host's certificate.
  tlsSecretName: ""
  # Tokens are accepted only over HTTPS, so the controller must use it too. The chart tells ingress-nginx that.
  annotations: {}

# Keeps the renewals of Leases out of the API server's queue for binds and lists.
flowSchema: true

# How long `helm uninstall` waits for released pods to get a node.
uninstallWait: 2m
