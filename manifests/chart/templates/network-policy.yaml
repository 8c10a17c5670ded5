{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "sparkyard.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels: {{ include "sparkyard.selector" . }}
  policyTypes: [Ingress]
  ingress:
    # No selector can name the API server.
    - ports: [{port: webhook, protocol: TCP}]
    - ports: [{port: peer, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {{ include "sparkyard.selector" . }}
        {{- range .Values.networkPolicy.peerFrom }}
        - {{ toJson . }}
        {{- end }}
    {{- with .Values.networkPolicy.httpFrom }}
    - ports: [{port: http, protocol: TCP}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
