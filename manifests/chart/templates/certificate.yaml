{{- if eq .Values.certificates.mode "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{ include "sparkyard.metadata" (dict "root" .) }}
spec:
  secretName: sparkyard-issued-tls
  dnsNames: [sparkyard.{{ .Release.Namespace }}.svc]
  # Replicas show it to each other as clients too.
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ toJson .Values.certificates.issuerRef }}
{{- end }}
