{{- if dig "flowSchema" true .Values.AsMap }}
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
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: sparkyard, namespace: {{ .Release.Namespace | quote }}}}]
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: [{{ .Release.Namespace | quote }}]}
{{- end }}
