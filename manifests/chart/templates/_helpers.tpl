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

{{/* `helm upgrade --reuse-values` leaves unset the values that the last chart lacked, so each has its default here too. */}}

{{/* YAML reads a bare `off` as false. */}}
{{- define "sparkyard.defaultMode" -}}
{{ toString (dig "defaultMode" "enforce" .Values.AsMap) | replace "false" "off" }}
{{- end }}

{{/* Selects the namespaces that are in one mode. A label with an unknown value counts as none. */}}
{{- define "sparkyard.namespacesIn" -}}
namespaceSelector:
{{- if eq .mode (include "sparkyard.defaultMode" .root) }}
  matchExpressions: [{key: sparkyard.io/mode, operator: NotIn, values: {{ toJson (without (list "enforce" "observe" "off") .mode) }}}]
{{- else }}
  matchExpressions: [{key: sparkyard.io/mode, operator: In, values: [{{ .mode }}]}]
{{- end }}
{{- end }}

{{- define "sparkyard.ports" -}}
{{ toJson (mergeOverwrite (dict "webhook" 8443 "peer" 8444 "http" 8080 "extender" 8081 "scheduler" 10259) (.Values.ports | default dict)) }}
{{- end }}

{{/* The restricted Pod Security profile. */}}
{{- define "sparkyard.securityContext" -}}
{{- $restricted := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
securityContext: {{ toJson (mergeOverwrite $restricted (.Values.securityContext | default dict)) }}
{{- end }}

{{/* Earlier charts had a class `sparkyard` that preempts. That field cannot change, so the class has another name. */}}
{{- define "sparkyard.priorityClass" -}}
{{ eq .Values.priorityClassName "sparkyard" | ternary "sparkyard-non-preempting" .Values.priorityClassName }}
{{- end }}

{{/* What every pod has. The API server drops an empty value, which GitOps controllers would show as drift. */}}
{{- define "sparkyard.pod" -}}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* OpenShift gives each namespace its own range of users, and refuses any other. */}}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  {{- $_ := mergeOverwrite $security (dict "runAsUser" 65532 "runAsGroup" 65532) }}
{{- end -}}
securityContext: {{ toJson (mergeOverwrite $security (.Values.podSecurityContext | default dict)) }}
{{- with include "sparkyard.priorityClass" . }}
priorityClassName: {{ quote . }}
{{- end }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with index $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* The ConfigMaps with the leader's status, the history, the bill and the orders. */}}
{{- define "sparkyard.reports" -}}
[sparkyard-status, sparkyard-orders{{ range until 20 }}, sparkyard-history-{{ . }}{{ end }}, sparkyard-usage{{ range until 42 }}, sparkyard-usage-{{ . }}{{ end }}]
{{- end }}
