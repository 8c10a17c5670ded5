{{- if eq .Values.scheduler.mode "bundled" }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
# The second kube-scheduler has the rights of the first.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard-{{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: {{ include "sparkyard.subjects" (dict "root" $) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ include "sparkyard.metadata" (dict "root" . "name" "sparkyard-scheduler") }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceNamespace: {{ .Release.Namespace | quote }}
      resourceName: sparkyard-scheduler
      leaseDuration: 12s
      renewDeadline: 8s
      retryPeriod: 1s
    clientConnection:
      qps: {{ .Values.scheduler.qps }}
      burst: {{ mul .Values.scheduler.qps 2 }}
    # A pod that met a change of leader is soon tried again.
    podMaxBackoffSeconds: 4
    profiles:
      - schedulerName: {{ .Values.scheduler.name | quote }}
        # These two favour empty nodes, and would work against `scoring: pack`.
        plugins:
          score:
            disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
    extenders:
      - urlPrefix: http://127.0.0.1:{{ (include "sparkyard.ports" . | fromJson).extender }}/extender
        filterVerb: filter{{ if .Values.scheduler.chooseNodes }}?choose{{ end }}
        prioritizeVerb: prioritize
        preemptVerb: preempt
        weight: 1
        nodeCacheCapable: true
        httpTimeout: 5s
        ignorable: false
{{- end }}
