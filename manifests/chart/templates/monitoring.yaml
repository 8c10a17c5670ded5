{{- /* `helm upgrade --reuse-values` from a chart without this key leaves it unset. */}}
{{- $monitoring := .Values.monitoring | default dict }}
{{- $metadata := dict "name" "sparkyard" "namespace" .Release.Namespace "labels" ($monitoring.labels | default dict) }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {{ include "sparkyard.selector" . }}
  endpoints:
    - {port: http, path: /metrics, interval: 30s}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if $monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparkyard-grafana
  namespace: {{ .Release.Namespace | quote }}
  labels: {grafana_dashboard: "1"}
data:
  sparkyard.json: {{ .Files.Get "monitoring/grafana.json" | toJson }}
{{- end }}
