{{- define "sparkyard.operatorResources" -}}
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
{{- end -}}
{{- define "sparkyard.webhook" -}}
- name: {{ .name }}.sparkyard.io
  clientConfig:
    service: {namespace: "{{ .root.Release.Namespace }}", name: sparkyard, path: {{ .path }}}
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  {{- if eq .name "policy" }}
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: "{{ .root.Release.Namespace }}"}
  {{- else }}
  {{- include "sparkyard.namespacesIn" (dict "root" .root "mode" (.mode | default "enforce")) | nindent 2 }}
  {{- end }}
  {{- if .failsOpenAfter }}
  failurePolicy: Ignore
  timeoutSeconds: {{ .failsOpenAfter }}
  {{- else }}
  failurePolicy: Fail
  {{- end }}
{{- end -}}
{{- define "sparkyard.newPodsWith" -}}
objectSelector:
  matchExpressions: [{{ join ", " . }}]
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
{{- end -}}
{{- define "sparkyard.newPods" -}}
{{ include "sparkyard.newPodsWith" (list (printf "{key: spark-role, operator: In, values: [%s]}" .)) }}
{{- end -}}
{{- $mutate := dict "root" . "path" "/mutate" -}}
{{- $validate := dict "root" . "path" "/validate" -}}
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
    sparkyard.io/default-mode: {{ include "sparkyard.defaultMode" . | quote }}
webhooks:
  # No pod may bring a seal of its own making, which would spare it the entry `claims`, or /validate.
  {{- include "sparkyard.webhook" (merge (dict "name" "seals") $mutate) | nindent 2 }}
    {{- include "sparkyard.newPodsWith" (list "{key: sparkyard.io/seal, operator: Exists}") | nindent 4 }}
  # From Spark 4.2 on, a few executors that cannot be created end their job.
  {{- include "sparkyard.webhook" (merge (dict "name" "pods" "failsOpenAfter" 1) $mutate) | nindent 2 }}
    # Another webhook may add containers or replace the scheduler's name.
    reinvocationPolicy: IfNeeded
    {{- include "sparkyard.newPods" "executor" | nindent 4 }}
  # A pod that misses the webhook is believed afterwards, so it may miss it only if it claims nothing
  # that the API server cannot vouch for. A pod that has no seal by now is still as it was sent.
  {{- include "sparkyard.webhook" (merge (dict "name" "claims") $mutate) | nindent 2 }}
    {{- include "sparkyard.newPodsWith" (list "{key: spark-role, operator: In, values: [driver, executor, connect-server]}"
      "{key: sparkyard.io/seal, operator: DoesNotExist}") | nindent 4 }}
    matchConditions:
      - name: brings-our-annotations-or-an-unproven-owner
        expression: >-
          object.metadata.?annotations.orValue({}).exists(key, key.startsWith('sparkyard.io/')
            && !(key in ['sparkyard.io/priority', 'sparkyard.io/min-executors', 'sparkyard.io/partition', 'sparkyard.io/queue-path',
              'sparkyard.io/spot', 'sparkyard.io/zones', 'sparkyard.io/tags'])
            && !(key == 'sparkyard.io/creator' && {{ include "sparkyard.isFromController" . }}))
          || object.metadata.labels['spark-role'] == 'executor' && object.metadata.?ownerReferences.orValue([]).exists(owner,
            owner.kind in ['StatefulSet', 'ReplicaSet'] && !{{ include "sparkyard.isFromController" . }}
            || owner.kind == 'Pod'
              && !(request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].hasValue()
                ? owner.uid in request.userInfo.extra['authentication.kubernetes.io/pod-uid']
                : {{ include "sparkyard.isFromOwnAccount" "object.spec" }}))
  {{- include "sparkyard.webhook" (merge (dict "name" "foreign-drivers" "failsOpenAfter" 1) $mutate) | nindent 2 }}
    reinvocationPolicy: IfNeeded
    {{- include "sparkyard.newPods" "driver, connect-server" | nindent 4 }}
    matchConditions:
      - name: names-another-scheduler
        expression: >-
          {{ include "sparkyard.podNamesOther" . }}
  {{- include "sparkyard.webhook" (merge (dict "name" "drivers") $mutate) | nindent 2 }}
    reinvocationPolicy: IfNeeded
    {{- include "sparkyard.newPods" "driver, connect-server" | nindent 4 }}
    matchConditions:
      - name: names-no-other-scheduler
        expression: >-
          !{{ include "sparkyard.podNamesOther" . }}
  # Kill, move and priority. The guard lets this one annotation change because it is judged here.
  # In an observed namespace an order could have no effect, and its sender is told so.
  {{- range list (dict "name" "orders") (dict "name" "observed-orders" "mode" "observe" "failsOpenAfter" 1) }}
  {{- include "sparkyard.webhook" (merge (dict "root" $ "path" "/orders") .) | nindent 2 }}
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: Namespaced}
    matchConditions:
      - name: a-person-gives-an-order
        expression: >-
          request.userInfo.?username.orValue('') != 'system:serviceaccount:{{ $.Release.Namespace }}:sparkyard'
          && object.metadata.?annotations[?'sparkyard.io/order'] != oldObject.metadata.?annotations[?'sparkyard.io/order']
  {{- end }}
  {{- range $name, $failsOpenAfter := dict "executor-workloads" 1 "workloads" 0 }}
  {{- include "sparkyard.webhook" (merge (dict "name" $name "failsOpenAfter" $failsOpenAfter) $mutate) | nindent 2 }}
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
      - name: is-{{ if not $failsOpenAfter }}not-{{ end }}a-plain-executor-template
        expression: >-
          {{ if not $failsOpenAfter }}!{{ end }}{{ include "sparkyard.isPlainExecutorTemplate" $ }}
  {{- end }}
  {{- range $name, $failsOpenAfter := dict "foreign-operators" 2 "operators" 0 }}
  {{- include "sparkyard.webhook" (merge (dict "name" $name "failsOpenAfter" $failsOpenAfter) $mutate) | nindent 2 }}
    reinvocationPolicy: IfNeeded
    {{- include "sparkyard.operatorResources" $ | nindent 4 }}
      - name: names-{{ if not $failsOpenAfter }}no-{{ end }}other-scheduler
        expression: >-
          {{ if not $failsOpenAfter }}!{{ end }}{{ include "sparkyard.resourceNamesOther" $ }}
  {{- end }}
  # Writes the executors' real image into a driver's configuration. With `auto` the job needs that.
  {{- range $name, $failsOpenAfter := dict "auto-configurations" 0 "configurations" 3 }}
  {{- include "sparkyard.webhook" (merge (dict "name" $name "failsOpenAfter" $failsOpenAfter) $mutate) | nindent 2 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: is-a-drivers-new-configuration-or-template
        expression: >-
          object.metadata.?name.orValue('').matches('(^spark-drv-.*|-spark-drv|-podspec)-conf-map$')
          && (oldObject == null || object.?data != oldObject.?data)
          && {{ if $failsOpenAfter }}!{{ end }}{{ include "sparkyard.hasAutoImage" $ }}
  {{- end }}
  # Drops what a binding only repeats of its pod. The guard judges the rest.
  {{- include "sparkyard.webhook" (merge (dict "name" "bindings" "failsOpenAfter" 3) $mutate) | nindent 2 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: repeats-what-is-guarded
        expression: >-
          object.metadata.?annotations.orValue({}).exists(key, key.startsWith('sparkyard.io/'))
          || object.metadata.?labels[?'spark-role'].hasValue()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: sparkyard
  annotations:
    # AKS would rewrite each namespaceSelector, and the next upgrade would conflict with that.
    admissions.enforcer/disabled: "true"
webhooks:
  {{- include "sparkyard.webhook" (merge (dict "name" "drivers") $validate) | nindent 2 }}
    {{- include "sparkyard.newPods" "driver, connect-server" | nindent 4 }}
    matchConditions:
      - name: is-not-another-schedulers
        expression: >-
          {{ include "sparkyard.isAdmitted" . }} || !{{ include "sparkyard.podNamesOther" . }}
  # An admitted resize is charged to its queue at once.
  {{- include "sparkyard.webhook" (merge (dict "name" "updates") $validate) | nindent 2 }}
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize, pods/ephemeralcontainers], operations: [UPDATE], scope: Namespaced}
    matchConditions:
      - name: images-or-sizes-change
        expression: >-
          {{ include "sparkyard.isAdmitted" . }} && (object.spec.containers != oldObject.spec.containers
            || object.spec.?initContainers != oldObject.spec.?initContainers
            || object.spec.?ephemeralContainers != oldObject.spec.?ephemeralContainers
            || object.spec.?resources != oldObject.spec.?resources)
      - name: not-a-rescue
        expression: "!('sparkyard:emergency' in request.userInfo.?groups.orValue([]))"
  {{- include "sparkyard.webhook" (merge (dict "name" "pods" "failsOpenAfter" 1) $validate) | nindent 2 }}
    {{- include "sparkyard.newPodsWith" (list "{key: spark-role, operator: In, values: [executor]}"
      "{key: sparkyard.io/seal, operator: NotIn, values: [intact]}") | nindent 4 }}
    matchConditions:
      # One that has missed /mutate would only wait as long again.
      - name: was-admitted
        expression: {{ include "sparkyard.isAdmitted" . }}
  {{- include "sparkyard.webhook" (merge (dict "name" "operators") $validate) | nindent 2 }}
    {{- include "sparkyard.operatorResources" . | nindent 4 }}
      - name: names-no-other-scheduler
        expression: >-
          !{{ include "sparkyard.resourceNamesOther" . }}
  # Fails open, so that a policy can be mended while Sparkyard is down.
  {{- include "sparkyard.webhook" (merge (dict "name" "policy" "failsOpenAfter" 5) $validate) | nindent 2 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: is-the-policy
        expression: >-
          object.metadata.?name.orValue('') == 'sparkyard-policy'
          || object.metadata.?name.orValue('') == 'sparkyard-policy-given' && has(object.data)
      # A replica copies the given policy before it serves.
      - name: is-not-sparkyards-copy
        expression: request.userInfo.?username.orValue('') != 'system:serviceaccount:{{ .Release.Namespace }}:sparkyard'
  # Fails open: it only brings forward a refusal that each executor would get.
  {{- include "sparkyard.webhook" (merge (dict "name" "jobs" "failsOpenAfter" 5) $validate) | nindent 2 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: is-a-drivers-configuration
        expression: object.metadata.?name.orValue('').matches('(^spark-drv-.*|-spark-drv)-conf-map$')
  # Only tells Sparkyard who submitted an observed job, which no pod shows. It allows everything.
  {{- include "sparkyard.webhook" (dict "root" . "name" "submitters" "path" "/observe" "mode" "observe" "failsOpenAfter" 1) | nindent 2 }}
    {{- include "sparkyard.newPods" "driver, executor, connect-server" | nindent 4 }}
    matchConditions:
      - name: may-be-the-first-pod-of-a-job
        expression: >-
          object.metadata.labels['spark-role'] != 'executor' || ('spark-exec-id' in object.metadata.labels
            ? object.metadata.labels['spark-exec-id'] == '1' : !has(object.metadata.ownerReferences))
