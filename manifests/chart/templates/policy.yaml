{{- if .Values.policy }}
apiVersion: v1
kind: ConfigMap
metadata: {{ include "sparkyard.metadata" (dict "root" . "name" "sparkyard-policy") }}
data:
  {{- dict "policy.yaml" .Values.policy | toYaml | nindent 2 }}
{{- end }}
