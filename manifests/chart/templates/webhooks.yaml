{{- define "sparkyard.operatorResources" -}}
rules:
  - apiGroups: [sparkoperator.k8s.io]
    apiVersions: ["*"]
    resources: [sparkapplications, scheduledsparkapplications, sparkconnects]
    operations: [CREATE, UPDATE]
  - {apiGroups: [spark.apache.org], apiVersions: ["*"], resources: [sparkapplications], operations: [CREATE, UPDATE]}
# An operator's own updates, of status and finalizers, never depend on Sparkyard; nor does a deletion.
matchConditions:
  - name: is-not-being-deleted
    expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
  - name: the-job-or-its-stamp-changes
    expression: >-
      oldObject == null || object.?spec != oldObject.?spec
      || ['sparkyard.io/queue', 'sparkoperator.k8s.io/app-name', 'sparkoperator.k8s.io/connect-name', 'spark.operator/spark-app-name']
        .exists(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
      || ['creator', 'user', 'priority', 'min-executors', 'partition'].exists(key,
        object.metadata.?annotations[?'sparkyard.io/' + key] != oldObject.metadata.?annotations[?'sparkyard.io/' + key])
{{- end -}}
# Only Spark pods, and the workloads and operators' resources that make them, depend on these webhooks.
# Sparkyard fills in each `caBundle`.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: sparkyard}
webhooks:
  - name: pods.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    # The refusal of an executor is noted on its driver.
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    # Another webhook may add containers or replace the scheduler's name.
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  # Takes a seal off any other pod, which a later webhook might yet label as Spark's.
  - name: seals.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - {key: sparkyard.io/seal, operator: Exists}
        - {key: spark-role, operator: NotIn, values: [driver, executor, connect-server]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  # Kill, move and priority. The guard lets this one annotation change because it is judged here.
  - name: orders.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /orders}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    matchConditions:
      - name: a-person-gives-an-order
        expression: >-
          request.userInfo.?username.orValue('') != 'system:serviceaccount:{{ .Release.Namespace }}:sparkyard'
          && object.metadata.?annotations[?'sparkyard.io/order'] != oldObject.metadata.?annotations[?'sparkyard.io/order']
  - name: workloads.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [statefulsets, deployments, replicasets], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: makes-spark-pods
        expression: object.spec.?template.?metadata.?labels[?'spark-role'].orValue('') in ['driver', 'executor', 'connect-server']
      - name: template-changes
        expression: oldObject == null || object.spec.?template != oldObject.spec.?template
  - name: operators.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    {{- include "sparkyard.operatorResources" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: sparkyard}
webhooks:
  - name: pods.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    # An admitted resize is charged to its queue at once.
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize, pods/ephemeralcontainers], operations: [UPDATE]}
    matchConditions:
      - name: images-or-sizes-change
        expression: >-
          oldObject == null
          || object.spec.containers != oldObject.spec.containers
          || object.spec.?initContainers != oldObject.spec.?initContainers
          || object.spec.?ephemeralContainers != oldObject.spec.?ephemeralContainers
          || object.spec.?resources != oldObject.spec.?resources
      # /mutate has checked an executor that is still as its seal describes it.
      - name: is-not-as-sealed
        expression: >-
          oldObject != null || !('sparkyard.io/seal' in object.metadata.labels)
          || object.metadata.labels['spark-role'] != 'executor'
          || has(object.spec.nodeName) || has(object.spec.initContainers)
          || has(object.spec.resources) || has(object.spec.overhead)
          || object.metadata.?annotations[?'sparkyard.io/seal'].orValue('') != (
            ['user', 'driver', 'partition', 'queue-path'].map(key, string(object.metadata.?annotations[?'sparkyard.io/' + key].orValue('')))
            + [string(object.metadata.labels[?'sparkyard.io/queue'].orValue('')), string(object.spec.schedulerName),
              string(size(object.metadata.?annotations.orValue({})))]
            + object.spec.?schedulingGates.orValue([]).map(gate, string(gate.name))
            + [string(size(object.spec.containers))]
            + object.spec.containers.map(container, ([
                string(container.?image.orValue('')), string(size(container.?resources.?requests.orValue({})))]
              + ['cpu', 'memory', 'ephemeral-storage'].map(name, string(container.?resources.?requests[?name].orValue('')))
              ).join('|'))
          ).join('|')
      - name: not-a-rescue
        expression: oldObject == null || !('sparkyard:emergency' in request.userInfo.?groups.orValue([]))
  - name: operators.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    {{- include "sparkyard.operatorResources" . | nindent 4 }}
  # Fails open, so that a policy can be mended while Sparkyard is down.
  - name: policy.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "{{ .Release.Namespace }}"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: is-the-policy
        expression: >-
          object.metadata.?name.orValue('') == 'sparkyard-policy'
          || object.metadata.?name.orValue('') == 'sparkyard-policy-given' && has(object.data)
      # A replica copies the given policy before it serves.
      - name: is-not-sparkyards-copy
        expression: request.userInfo.?username.orValue('') != 'system:serviceaccount:{{ .Release.Namespace }}:sparkyard'
  # Fails open: it only brings forward a refusal that each executor would get.
  - name: jobs.sparkyard.io
    clientConfig:
      service: {namespace: "{{ .Release.Namespace }}", name: sparkyard, path: /validate}
    admissionReviewVersions: [v1]
    # A refusal is an Event on an operator's resource.
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}
    matchConditions:
      - name: is-a-drivers-configuration
        expression: object.metadata.?name.orValue('').matches('(^spark-drv-.*|-spark-drv)-conf-map$')
