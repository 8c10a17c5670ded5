{{/* There is one Sparkyard in a cluster, so names are fixed and do not follow the release's. */}}
{{- define "sparkyard.metadata" -}}
{name: {{ .name | default "sparkyard" }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- define "sparkyard.subjects" -}}
[{kind: ServiceAccount, name: {{ .name | default "sparkyard" }}, namespace: {{ .root.Release.Namespace | quote }}}]
{{- end }}

{{- define "sparkyard.selector" -}}
{app.kubernetes.io/name: sparkyard}
{{- end }}

{{- define "sparkyard.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The restricted Pod Security profile. */}}
{{- define "sparkyard.securityContext" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "sparkyard.placement" -}}
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{/* The ConfigMaps with the leader's status and the history. */}}
{{- define "sparkyard.reports" -}}
[sparkyard-status{{ range until 20 }}, sparkyard-history-{{ . }}{{ end }}]
{{- end }}
