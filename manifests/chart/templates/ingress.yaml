{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.enabled is true, so set ingress.host" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: sparkyard
  namespace: {{ $.Release.Namespace | quote }}
  annotations: {{ toJson (merge (dict) (.annotations | default dict) (dict "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS")) }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # People sign in with their tokens, so there is no Ingress without TLS.
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .tlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: sparkyard, port: {name: http}}}}
{{- end }}
{{- end }}
