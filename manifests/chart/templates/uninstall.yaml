{{- /* Lets every waiting pod through before anything is removed. These objects exist only meanwhile. */}}
{{- $hook := "helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sparkyard-release
  namespace: {{ .Release.Namespace | quote }}
  annotations: { {{- $hook -}} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sparkyard-release
  annotations: { {{- $hook -}} }
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicybindings]
    resourceNames: [sparkyard, sparkyard-bindings]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sparkyard-release
  annotations: { {{- $hook -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkyard-release}
subjects: {{ include "sparkyard.subjects" (dict "root" . "name" "sparkyard-release") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sparkyard-release
  namespace: {{ .Release.Namespace | quote }}
  annotations: { {{- $hook }}, helm.sh/hook-weight: "1"}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: sparkyard-release
      {{- include "sparkyard.pod" . | nindent 6 }}
      containers:
        - name: release
          {{- include "sparkyard.image" . | nindent 10 }}
          args:
            - release
            {{- if eq .Values.scheduler.mode "bundled" }}
            - --wait={{ .Values.uninstallWait }}
            - --scheduler-name={{ .Values.scheduler.name }}
            {{- end }}
          # It must find a node on a full cluster too.
          resources: {{ toJson (mergeOverwrite (deepCopy .Values.resources) (dict "requests" (dict "cpu" "0" "memory" "0"))) }}
          {{- include "sparkyard.securityContext" . | nindent 10 }}
