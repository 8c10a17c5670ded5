# Rendered from manifests/chart by `cargo xtask manifests`; change the chart, not this file.
# Set the two images before you apply it: see docs/operations.md.
apiVersion: v1
kind: Namespace
metadata:
  name: sparkyard-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Source: sparkyard/templates/priority-class.yaml
# Jobs must never crowd out what admits them. Some managed clusters keep the system classes to kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: sparkyard-non-preempting}
value: 1000000000
# The cluster's own scheduler does not know that evicting a driver ends a job.
preemptionPolicy: Never
---
# Source: sparkyard/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sparkyard, namespace: "sparkyard-system"}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sparkyard}
  policyTypes: [Ingress]
  ingress:
    # No selector can name the API server.
    - ports: [{port: webhook, protocol: TCP}]
    - ports: [{port: peer, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sparkyard}
---
# Source: sparkyard/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sparkyard, namespace: "sparkyard-system"}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: sparkyard}
---
# Source: sparkyard/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: sparkyard, namespace: "sparkyard-system"}
---
# Source: sparkyard/templates/policy.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparkyard-policy-given
  namespace: "sparkyard-system"
  annotations:
    # The text with this hash is only for a first install. Any other is copied once to sparkyard-policy.
    sparkyard.io/default-policy: "ba3a217f21158248bbb858b8fb034b3f589823c83f1a87389bddf7d70a183670"
data:
  policy.yaml: |
    version: 1
    queues:
      - {name: default, capacity: 100%}
---
# Source: sparkyard/templates/scheduler.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: sparkyard-scheduler, namespace: "sparkyard-system"}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceNamespace: "sparkyard-system"
      resourceName: sparkyard-scheduler
      leaseDuration: 12s
      renewDeadline: 8s
      retryPeriod: 1s
    clientConnection:
      qps: 200
      burst: 400
    # A pod that met a change of leader is soon tried again.
    podMaxBackoffSeconds: 4
    profiles:
      - schedulerName: "sparkyard"
        # These two favour empty nodes, and would work against `scoring: pack`.
        plugins:
          score:
            disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
    extenders:
      - urlPrefix: http://127.0.0.1:8081/extender
        filterVerb: filter?choose
        prioritizeVerb: prioritize
        preemptVerb: preempt
        weight: 1
        nodeCacheCapable: true
        httpTimeout: 5s
        ignorable: false
---
# Source: sparkyard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sparkyard}
rules:
  # Patch removes gates and records grants. Delete ends pods that never start or outlive their job.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  # The sparkyard.io/Waiting condition.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces, nodes, resourcequotas], verbs: [list, watch]}
  # How small an executor may be while it waits for quota.
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  # On which nodes a pod's volumes let it run.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  # A driver's ConfigMap says how large its executors will be.
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  # The kubelet's Events tell a long image pull from a pod that is stuck.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  # Who calls the dashboard and the APIs, and what they may see.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # An operator's resource says who applied it. These need not exist.
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications, scheduledsparkapplications, sparkconnects], verbs: [get]}
  - {apiGroups: [spark.apache.org], resources: [sparkapplications], verbs: [get]}
  # The caBundle, and whether Sparkyard is switched on.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [sparkyard]
    verbs: [get, list, watch, patch]
---
# Source: sparkyard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkyard}
subjects: [{kind: ServiceAccount, name: sparkyard, namespace: "sparkyard-system"}]
---
# Source: sparkyard/templates/scheduler.yaml
# The second kube-scheduler has the rights of the first.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard-kube-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: sparkyard, namespace: "sparkyard-system"}]
---
# Source: sparkyard/templates/scheduler.yaml
# The second kube-scheduler has the rights of the first.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: sparkyard, namespace: "sparkyard-system"}]
---
# Source: sparkyard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkyard, namespace: "sparkyard-system"}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-policy], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-policy-last-good], verbs: [create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-status, sparkyard-orders, sparkyard-history-0, sparkyard-history-1, sparkyard-history-2, sparkyard-history-3, sparkyard-history-4, sparkyard-history-5, sparkyard-history-6, sparkyard-history-7, sparkyard-history-8, sparkyard-history-9, sparkyard-history-10, sparkyard-history-11, sparkyard-history-12, sparkyard-history-13, sparkyard-history-14, sparkyard-history-15, sparkyard-history-16, sparkyard-history-17, sparkyard-history-18, sparkyard-history-19, sparkyard-usage, sparkyard-usage-0, sparkyard-usage-1, sparkyard-usage-2, sparkyard-usage-3, sparkyard-usage-4, sparkyard-usage-5, sparkyard-usage-6, sparkyard-usage-7, sparkyard-usage-8, sparkyard-usage-9, sparkyard-usage-10, sparkyard-usage-11, sparkyard-usage-12, sparkyard-usage-13, sparkyard-usage-14, sparkyard-usage-15, sparkyard-usage-16, sparkyard-usage-17, sparkyard-usage-18, sparkyard-usage-19, sparkyard-usage-20, sparkyard-usage-21, sparkyard-usage-22, sparkyard-usage-23, sparkyard-usage-24, sparkyard-usage-25, sparkyard-usage-26, sparkyard-usage-27, sparkyard-usage-28, sparkyard-usage-29, sparkyard-usage-30, sparkyard-usage-31, sparkyard-usage-32, sparkyard-usage-33, sparkyard-usage-34, sparkyard-usage-35, sparkyard-usage-36, sparkyard-usage-37, sparkyard-usage-38, sparkyard-usage-39, sparkyard-usage-40, sparkyard-usage-41], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-modes, sparkyard-orders], verbs: [list, watch, create, patch]}
  # RBAC cannot limit a plain create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sparkyard, sparkyard-scheduler], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [sparkyard-tls], verbs: [get, update]}
---
# Source: sparkyard/templates/rbac.yaml
# Whoever has this role sees all queues and applications, with their users' names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkyard-viewer, namespace: "sparkyard-system"}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-status, sparkyard-orders, sparkyard-history-0, sparkyard-history-1, sparkyard-history-2, sparkyard-history-3, sparkyard-history-4, sparkyard-history-5, sparkyard-history-6, sparkyard-history-7, sparkyard-history-8, sparkyard-history-9, sparkyard-history-10, sparkyard-history-11, sparkyard-history-12, sparkyard-history-13, sparkyard-history-14, sparkyard-history-15, sparkyard-history-16, sparkyard-history-17, sparkyard-history-18, sparkyard-history-19, sparkyard-usage, sparkyard-usage-0, sparkyard-usage-1, sparkyard-usage-2, sparkyard-usage-3, sparkyard-usage-4, sparkyard-usage-5, sparkyard-usage-6, sparkyard-usage-7, sparkyard-usage-8, sparkyard-usage-9, sparkyard-usage-10, sparkyard-usage-11, sparkyard-usage-12, sparkyard-usage-13, sparkyard-usage-14, sparkyard-usage-15, sparkyard-usage-16, sparkyard-usage-17, sparkyard-usage-18, sparkyard-usage-19, sparkyard-usage-20, sparkyard-usage-21, sparkyard-usage-22, sparkyard-usage-23, sparkyard-usage-24, sparkyard-usage-25, sparkyard-usage-26, sparkyard-usage-27, sparkyard-usage-28, sparkyard-usage-29, sparkyard-usage-30, sparkyard-usage-31, sparkyard-usage-32, sparkyard-usage-33, sparkyard-usage-34, sparkyard-usage-35, sparkyard-usage-36, sparkyard-usage-37, sparkyard-usage-38, sparkyard-usage-39, sparkyard-usage-40, sparkyard-usage-41], verbs: [get]}
---
# Source: sparkyard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sparkyard, namespace: "sparkyard-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkyard}
subjects: [{kind: ServiceAccount, name: sparkyard, namespace: "sparkyard-system"}]
---
# Source: sparkyard/templates/deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: sparkyard
  namespace: "sparkyard-system"
  labels: {app.kubernetes.io/name: sparkyard}
spec:
  selector: {app.kubernetes.io/name: sparkyard}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: peer, port: 8444, targetPort: peer}
    - {name: http, port: 8080, targetPort: http}
---
# Source: sparkyard/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: sparkyard, namespace: "sparkyard-system"}
spec:
  replicas: 2
  # On a full cluster, a new pod needs the room of the one that it replaces.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
  selector:
    matchLabels: {"app.kubernetes.io/name":"sparkyard"}
  template:
    metadata:
      labels: {"app.kubernetes.io/name":"sparkyard"}
      annotations: {"checksum/scheduler":"207e1dcebd8c60897287ff43b140d2f8fa86526965a82e67ef0009144797cc91"}
    spec:
      serviceAccountName: sparkyard
      securityContext: {"runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532,"seccompProfile":{"type":"RuntimeDefault"}}
      priorityClassName: "sparkyard-non-preempting"
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {"app.kubernetes.io/name":"sparkyard"}
      containers:
        - name: sparkyard
          image: "sparkyard:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --namespace=sparkyard-system
            - --scheduler-name=sparkyard
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
            - {name: SPARKYARD_REPLICAS, value: "3"}
          ports:
            - {name: webhook, containerPort: 8443, protocol: TCP}
            - {name: peer, containerPort: 8444, protocol: TCP}
            - {name: http, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          # The port serves only the probe, which needs no client authentication.
          command: [kube-scheduler, --config=/scheduler/config.yaml, --authentication-skip-lookup, --secure-port=10259]
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
          volumeMounts: [{name: scheduler, mountPath: /scheduler, readOnly: true}]
      volumes:
        - {name: scheduler, configMap: {name: sparkyard-scheduler}}
---
# Source: sparkyard/templates/deployment.yaml
# A pod leaves the Service while any of its containers is down. So that a kube-scheduler which crashes or
# cannot be pulled does not take admission with it, one replica runs without one.
apiVersion: apps/v1
kind: Deployment
metadata: {name: sparkyard-admission, namespace: "sparkyard-system"}
spec:
  replicas: 1
  # On a full cluster, a new pod needs the room of the one that it replaces.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
  selector:
    matchLabels: {"app.kubernetes.io/component":"admission","app.kubernetes.io/name":"sparkyard"}
  template:
    metadata:
      labels: {"app.kubernetes.io/component":"admission","app.kubernetes.io/name":"sparkyard"}
    spec:
      serviceAccountName: sparkyard
      securityContext: {"runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532,"seccompProfile":{"type":"RuntimeDefault"}}
      priorityClassName: "sparkyard-non-preempting"
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {"app.kubernetes.io/name":"sparkyard"}
      containers:
        - name: sparkyard
          image: "sparkyard:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --namespace=sparkyard-system
            - --scheduler-name=sparkyard
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
            - {name: SPARKYARD_REPLICAS, value: "3"}
          ports:
            - {name: webhook, containerPort: 8443, protocol: TCP}
            - {name: peer, containerPort: 8444, protocol: TCP}
            - {name: http, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}
---
# Source: sparkyard/templates/webhooks.yaml
# Only Spark pods, and the workloads and operators' resources that make them, depend on these webhooks.
# What a running job or another scheduler's job needs fails open, and all else fails closed.
# Each entry with a match condition makes the API server convert the whole pod, so a sealed executor meets none.
# Sparkyard fills in each `caBundle`.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: sparkyard
  annotations:
    # AKS would rewrite each namespaceSelector, and the next upgrade would conflict with that.
    admissions.enforcer/disabled: "true"
    # The replicas read it here, so that it changes together with the selectors.
    sparkyard.io/default-mode: "enforce"
webhooks:
  # No pod may bring a seal of its own making, which would spare it the entry `claims`, or /validate.
  - name: seals.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    objectSelector:
      matchExpressions: [{key: sparkyard.io/seal, operator: Exists}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  # From Spark 4.2 on, a few executors that cannot be created end their job.
  - name: pods.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 1
    # Another webhook may add containers or replace the scheduler's name.
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [executor]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  # A pod that misses the webhook is believed afterwards, so it may miss it only if it claims nothing
  # that the API server cannot vouch for. A pod that has no seal by now is still as it was sent.
  - name: claims.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}, {key: sparkyard.io/seal, operator: DoesNotExist}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: brings-our-annotations-or-an-unproven-owner
        expression: >-
          object.metadata.?annotations.orValue({}).exists(key, key.startsWith('sparkyard.io/')
            && !(key in ['sparkyard.io/priority', 'sparkyard.io/min-executors', 'sparkyard.io/partition', 'sparkyard.io/queue-path',
              'sparkyard.io/spot', 'sparkyard.io/zones', 'sparkyard.io/tags'])
            && !(key == 'sparkyard.io/creator' && (request.userInfo.?username.orValue('') in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:statefulset-controller', 'system:serviceaccount:kube-system:replicaset-controller'])))
          || object.metadata.labels['spark-role'] == 'executor' && object.metadata.?ownerReferences.orValue([]).exists(owner,
            owner.kind in ['StatefulSet', 'ReplicaSet'] && !(request.userInfo.?username.orValue('') in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:statefulset-controller', 'system:serviceaccount:kube-system:replicaset-controller'])
            || owner.kind == 'Pod'
              && !(request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].hasValue()
                ? owner.uid in request.userInfo.extra['authentication.kubernetes.io/pod-uid']
                : (request.userInfo.?username.orValue('') == 'system:serviceaccount:' + request.namespace + ':' + object.spec.?serviceAccountName.orValue('default'))))
  - name: foreign-drivers.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 1
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: names-another-scheduler
        expression: >-
          (object.metadata.?labels[?'sparkyard.io/queue'].orValue('') == '' && (!(object.spec.?schedulerName.orValue('') in ['', 'default-scheduler', 'gke.io/optimize-utilization-scheduler', 'sparkyard']) || object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue()))
  - name: drivers.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: names-no-other-scheduler
        expression: >-
          !(object.metadata.?labels[?'sparkyard.io/queue'].orValue('') == '' && (!(object.spec.?schedulerName.orValue('') in ['', 'default-scheduler', 'gke.io/optimize-utilization-scheduler', 'sparkyard']) || object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue()))
  # Kill, move and priority. The guard lets this one annotation change because it is judged here.
  # In an observed namespace an order could have no effect, and its sender is told so.
  - name: orders.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /orders}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: Namespaced}
    matchConditions:
      - name: a-person-gives-an-order
        expression: >-
          request.userInfo.?username.orValue('') != 'system:serviceaccount:sparkyard-system:sparkyard'
          && object.metadata.?annotations[?'sparkyard.io/order'] != oldObject.metadata.?annotations[?'sparkyard.io/order']
  - name: observed-orders.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /orders}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: In, values: [observe]}]
    failurePolicy: Ignore
    timeoutSeconds: 1
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: Namespaced}
    matchConditions:
      - name: a-person-gives-an-order
        expression: >-
          request.userInfo.?username.orValue('') != 'system:serviceaccount:sparkyard-system:sparkyard'
          && object.metadata.?annotations[?'sparkyard.io/order'] != oldObject.metadata.?annotations[?'sparkyard.io/order']
  - name: executor-workloads.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 1
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [statefulsets, deployments, replicasets], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: makes-spark-pods
        expression: object.spec.?template.?metadata.?labels[?'spark-role'].orValue('') in ['driver', 'executor', 'connect-server']
      - name: template-changes
        expression: oldObject == null || object.spec.?template != oldObject.spec.?template
      - name: is-not-a-deployments-own-copy
        expression: >-
          request.resource.resource != 'replicasets' || !(request.userInfo.?username.orValue('')
            in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:deployment-controller'])
      - name: is-a-plain-executor-template
        expression: >-
          (object.spec.?template.?metadata.?labels[?'spark-role'].orValue('') == 'executor' && (request.userInfo.?username.orValue('') == 'system:serviceaccount:' + request.namespace + ':' + object.spec.?template.?spec.?serviceAccountName.orValue('default')) && !object.spec.template.metadata.?annotations[?'sparkyard.io/creator'].hasValue())
  - name: workloads.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [statefulsets, deployments, replicasets], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: makes-spark-pods
        expression: object.spec.?template.?metadata.?labels[?'spark-role'].orValue('') in ['driver', 'executor', 'connect-server']
      - name: template-changes
        expression: oldObject == null || object.spec.?template != oldObject.spec.?template
      - name: is-not-a-deployments-own-copy
        expression: >-
          request.resource.resource != 'replicasets' || !(request.userInfo.?username.orValue('')
            in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:deployment-controller'])
      - name: is-not-a-plain-executor-template
        expression: >-
          !(object.spec.?template.?metadata.?labels[?'spark-role'].orValue('') == 'executor' && (request.userInfo.?username.orValue('') == 'system:serviceaccount:' + request.namespace + ':' + object.spec.?template.?spec.?serviceAccountName.orValue('default')) && !object.spec.template.metadata.?annotations[?'sparkyard.io/creator'].hasValue())
  - name: foreign-operators.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [sparkoperator.k8s.io]
        apiVersions: ["*"]
        resources: [sparkapplications, scheduledsparkapplications, sparkconnects]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - {apiGroups: [spark.apache.org], apiVersions: ["*"], resources: [sparkapplications], operations: [CREATE, UPDATE], scope: Namespaced}
    # An operator's own updates, of status and finalizers, never depend on Sparkyard; nor does a deletion.
    matchConditions:
      - name: is-not-being-deleted
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
      - name: the-job-or-its-stamp-changes
        expression: >-
          oldObject == null || object.?spec != oldObject.?spec
          || ['sparkyard.io/queue', 'sparkoperator.k8s.io/app-name', 'sparkoperator.k8s.io/connect-name', 'spark.operator/spark-app-name']
            .exists(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
          || ['creator', 'user', 'priority', 'min-executors', 'partition', 'spot', 'zones', 'tags'].exists(key,
            object.metadata.?annotations[?'sparkyard.io/' + key] != oldObject.metadata.?annotations[?'sparkyard.io/' + key])
      - name: names-other-scheduler
        expression: >-
          (!object.metadata.?labels[?'sparkyard.io/queue'].hasValue() && !object.metadata.?annotations[?'sparkyard.io/creator'].hasValue() && (object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue() || [object.?spec.?batchScheduler, object.?spec.?template.?batchScheduler, object.?spec.?driver.?schedulerName, object.?spec.?sparkConf[?'spark.kubernetes.scheduler.name']].exists(name, !(name.orValue('') in ['', 'default-scheduler', 'gke.io/optimize-utilization-scheduler', 'sparkyard']))))
  - name: operators.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [sparkoperator.k8s.io]
        apiVersions: ["*"]
        resources: [sparkapplications, scheduledsparkapplications, sparkconnects]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - {apiGroups: [spark.apache.org], apiVersions: ["*"], resources: [sparkapplications], operations: [CREATE, UPDATE], scope: Namespaced}
    # An operator's own updates, of status and finalizers, never depend on Sparkyard; nor does a deletion.
    matchConditions:
      - name: is-not-being-deleted
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
      - name: the-job-or-its-stamp-changes
        expression: >-
          oldObject == null || object.?spec != oldObject.?spec
          || ['sparkyard.io/queue', 'sparkoperator.k8s.io/app-name', 'sparkoperator.k8s.io/connect-name', 'spark.operator/spark-app-name']
            .exists(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
          || ['creator', 'user', 'priority', 'min-executors', 'partition', 'spot', 'zones', 'tags'].exists(key,
            object.metadata.?annotations[?'sparkyard.io/' + key] != oldObject.metadata.?annotations[?'sparkyard.io/' + key])
      - name: names-no-other-scheduler
        expression: >-
          !(!object.metadata.?labels[?'sparkyard.io/queue'].hasValue() && !object.metadata.?annotations[?'sparkyard.io/creator'].hasValue() && (object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue() || [object.?spec.?batchScheduler, object.?spec.?template.?batchScheduler, object.?spec.?driver.?schedulerName, object.?spec.?sparkConf[?'spark.kubernetes.scheduler.name']].exists(name, !(name.orValue('') in ['', 'default-scheduler', 'gke.io/optimize-utilization-scheduler', 'sparkyard']))))
  # Writes the executors' real image into a driver's configuration. With `auto` the job needs that.
  - name: auto-configurations.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: is-a-drivers-new-configuration-or-template
        expression: >-
          object.metadata.?name.orValue('').matches('(^spark-drv-.*|-spark-drv|-podspec)-conf-map$')
          && (oldObject == null || object.?data != oldObject.?data)
          && object.?data[?'spark.properties'].orValue('').matches('(?m)container[.]image=auto$')
  - name: configurations.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: is-a-drivers-new-configuration-or-template
        expression: >-
          object.metadata.?name.orValue('').matches('(^spark-drv-.*|-spark-drv|-podspec)-conf-map$')
          && (oldObject == null || object.?data != oldObject.?data)
          && !object.?data[?'spark.properties'].orValue('').matches('(?m)container[.]image=auto$')
  # Drops what a binding only repeats of its pod. The guard judges the rest.
  - name: bindings.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: repeats-what-is-guarded
        expression: >-
          object.metadata.?annotations.orValue({}).exists(key, key.startsWith('sparkyard.io/'))
          || object.metadata.?labels[?'spark-role'].hasValue()
---
# Source: sparkyard/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: sparkyard
  annotations:
    # AKS would rewrite each namespaceSelector, and the next upgrade would conflict with that.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: drivers.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: is-not-another-schedulers
        expression: >-
          object.metadata.?annotations[?'sparkyard.io/user'].hasValue() || !(object.metadata.?labels[?'sparkyard.io/queue'].orValue('') == '' && (!(object.spec.?schedulerName.orValue('') in ['', 'default-scheduler', 'gke.io/optimize-utilization-scheduler', 'sparkyard']) || object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue()))
  # An admitted resize is charged to its queue at once.
  - name: updates.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize, pods/ephemeralcontainers], operations: [UPDATE], scope: Namespaced}
    matchConditions:
      - name: images-or-sizes-change
        expression: >-
          object.metadata.?annotations[?'sparkyard.io/user'].hasValue() && (object.spec.containers != oldObject.spec.containers
            || object.spec.?initContainers != oldObject.spec.?initContainers
            || object.spec.?ephemeralContainers != oldObject.spec.?ephemeralContainers
            || object.spec.?resources != oldObject.spec.?resources)
      - name: not-a-rescue
        expression: "!('sparkyard:emergency' in request.userInfo.?groups.orValue([]))"
  - name: pods.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 1
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [executor]}, {key: sparkyard.io/seal, operator: NotIn, values: [intact]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      # One that has missed /mutate would only wait as long again.
      - name: was-admitted
        expression: object.metadata.?annotations[?'sparkyard.io/user'].hasValue()
  - name: operators.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Fail
    rules:
      - apiGroups: [sparkoperator.k8s.io]
        apiVersions: ["*"]
        resources: [sparkapplications, scheduledsparkapplications, sparkconnects]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - {apiGroups: [spark.apache.org], apiVersions: ["*"], resources: [sparkapplications], operations: [CREATE, UPDATE], scope: Namespaced}
    # An operator's own updates, of status and finalizers, never depend on Sparkyard; nor does a deletion.
    matchConditions:
      - name: is-not-being-deleted
        expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
      - name: the-job-or-its-stamp-changes
        expression: >-
          oldObject == null || object.?spec != oldObject.?spec
          || ['sparkyard.io/queue', 'sparkoperator.k8s.io/app-name', 'sparkoperator.k8s.io/connect-name', 'spark.operator/spark-app-name']
            .exists(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
          || ['creator', 'user', 'priority', 'min-executors', 'partition', 'spot', 'zones', 'tags'].exists(key,
            object.metadata.?annotations[?'sparkyard.io/' + key] != oldObject.metadata.?annotations[?'sparkyard.io/' + key])
      - name: names-no-other-scheduler
        expression: >-
          !(!object.metadata.?labels[?'sparkyard.io/queue'].hasValue() && !object.metadata.?annotations[?'sparkyard.io/creator'].hasValue() && (object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue() || [object.?spec.?batchScheduler, object.?spec.?template.?batchScheduler, object.?spec.?driver.?schedulerName, object.?spec.?sparkConf[?'spark.kubernetes.scheduler.name']].exists(name, !(name.orValue('') in ['', 'default-scheduler', 'gke.io/optimize-utilization-scheduler', 'sparkyard']))))
  # Fails open, so that a policy can be mended while Sparkyard is down.
  - name: policy.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "sparkyard-system"}
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: is-the-policy
        expression: >-
          object.metadata.?name.orValue('') == 'sparkyard-policy'
          || object.metadata.?name.orValue('') == 'sparkyard-policy-given' && has(object.data)
      # A replica copies the given policy before it serves.
      - name: is-not-sparkyards-copy
        expression: request.userInfo.?username.orValue('') != 'system:serviceaccount:sparkyard-system:sparkyard'
  # Fails open: it only brings forward a refusal that each executor would get.
  - name: jobs.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: is-a-drivers-configuration
        expression: object.metadata.?name.orValue('').matches('(^spark-drv-.*|-spark-drv)-conf-map$')
  # Only tells Sparkyard who submitted an observed job, which no pod shows. It allows everything.
  - name: submitters.sparkyard.io
    clientConfig:
      service: {namespace: "sparkyard-system", name: sparkyard, path: /observe}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: In, values: [observe]}]
    failurePolicy: Ignore
    timeoutSeconds: 1
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: may-be-the-first-pod-of-a-job
        expression: >-
          object.metadata.labels['spark-role'] != 'executor' || ('spark-exec-id' in object.metadata.labels
            ? object.metadata.labels['spark-exec-id'] == '1' : !has(object.metadata.ownerReferences))
---
# Source: sparkyard/templates/flow-schema.yaml
# Outside kube-system, all calls of a service account share one queue. A renewal that waited there behind
# binds and lists would cost a leader its Lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: sparkyard-leader-election}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: sparkyard, namespace: "sparkyard-system"}}]
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: ["sparkyard-system"]}
---
# Source: sparkyard/templates/guard.yaml
# What must not change on a Spark pod. The API server checks this itself, so kubelets, deletes and
# a rescue never wait for Sparkyard. Members of the group sparkyard:emergency are exempt.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sparkyard}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: ["observe","off"]}]
    # These two are defaults. Argo CD would take them for drift if the API server filled them in.
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
      # Labels and annotations can be written through the status and through a binding too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
  matchConditions:
    - name: not-sparkyard-or-a-rescue
      expression: >-
        request.userInfo.?username.orValue('') != 'system:serviceaccount:sparkyard-system:sparkyard'
        && !('sparkyard:emergency' in request.userInfo.?groups.orValue([]))
    # The API server converts both pods anew for each later stage, so a kubelet's write stops here.
    - name: touches-what-is-guarded
      expression: >-
        oldObject == null
        ? object.metadata.?annotations.orValue({}).exists(key, key.startsWith('sparkyard.io/'))
          || ['sparkyard.io/queue', 'spark-role', 'spark-app-selector'].exists(key, object.metadata.?labels[?key].hasValue())
        : object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations
          || object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences
          || object.spec.?schedulingGates != oldObject.spec.?schedulingGates
  variables:
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldLabels, expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"}
    - name: changedLabels
      expression: >-
        ['sparkyard.io/queue', 'spark-role', 'spark-app-selector'].filter(key,
          variables.labels[?key] != variables.oldLabels[?key])
    # An order in a plain update has passed the webhook orders.sparkyard.io.
    - {name: isJudged, expression: "oldObject != null && request.?subResource.orValue('') == ''"}
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(key, key.startsWith('sparkyard.io/')
          && variables.annotations[?key] != variables.oldAnnotations[?key]
          && !(key == 'sparkyard.io/order' && variables.isJudged))
        + variables.oldAnnotations.filter(key, key.startsWith('sparkyard.io/') && !(key in variables.annotations))
  validations:
    - expression: >-
        oldObject == null
        || !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sparkyard.io/queue')
        || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sparkyard.io/queue')
      reason: Forbidden
      message: >-
        only Sparkyard removes the gate sparkyard.io/queue; the pod starts when its queue has room,
        and the condition sparkyard.io/Waiting says what it waits for
    - expression: size(variables.changedLabels) == 0
      reason: Forbidden
      messageExpression: >-
        'the label ' + variables.changedLabels[0] + ' of a Spark pod is fixed when it is created; submit the job again, or use sparkyard move for its queue'
    - expression: size(variables.changedAnnotations) == 0
      reason: Forbidden
      messageExpression: >-
        'the annotation ' + variables.changedAnnotations[0] + ' of a Spark pod is for Sparkyard alone to change; leave it as it is'
    # Adoption believes the owner of an executor that has missed the webhook.
    - expression: >-
        oldObject == null || 'sparkyard.io/user' in variables.annotations || variables.labels[?'spark-role'].orValue('') != 'executor'
        || object.metadata.?ownerReferences.orValue([]).all(owner, !(owner.kind in ['Pod', 'StatefulSet', 'ReplicaSet'])
          || oldObject.metadata.?ownerReferences.orValue([]).exists(old, old.uid == owner.uid && old.kind == owner.kind))
      reason: Forbidden
      message: an executor cannot be given to another driver after it is created; let that driver create its own
---
# Source: sparkyard/templates/mode-label.yaml
# A misspelt mode would silently leave its namespace in the default one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sparkyard-mode}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: Exists}]
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE], scope: Cluster}
  validations:
    - expression: >-
        object.metadata.?labels[?'sparkyard.io/mode'].orValue('off') in ['enforce', 'observe', 'off']
        || oldObject != null && object.metadata.?labels[?'sparkyard.io/mode'] == oldObject.metadata.?labels[?'sparkyard.io/mode']
      message: the label sparkyard.io/mode names no mode; write enforce, observe or off
---
# Source: sparkyard/templates/guard.yaml
# A Binding does not have its pod's labels, so every one is looked at.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparkyard-bindings}
spec:
  policyName: sparkyard
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
---
# Source: sparkyard/templates/guard.yaml
# Selects a pod that is Spark's before or after the change. Other pods cost the API server nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparkyard}
spec:
  policyName: sparkyard
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {}
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
---
# Source: sparkyard/templates/mode-label.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparkyard-mode}
spec:
  policyName: sparkyard-mode
  validationActions: [Deny]
