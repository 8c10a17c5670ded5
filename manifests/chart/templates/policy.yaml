{{- /* The chart only gives a policy. Sparkyard copies it to the ConfigMap sparkyard-policy when it is new. */}}
{{- $default := "version: 1\nqueues:\n  - {name: default, capacity: 100%}\n" }}
{{- $isUnset := kindIs "invalid" .Values.policy }}
{{- $isReinstall := and .Release.IsInstall (lookup "v1" "ConfigMap" .Release.Namespace "sparkyard-policy-last-good") }}

{{- /*
Earlier charts had sparkyard-policy in the release, and Helm deletes what leaves a release unless it
is marked to be kept. So it stays for one more upgrade, which marks it. `kubectl replace` drops all
annotations, so there are two more signs that the last release had it.
*/}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "sparkyard-policy" }}
{{- $lastGiven := lookup "v1" "ConfigMap" .Release.Namespace "sparkyard-policy-given" }}
{{- $wasInRelease := or
  (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) .Release.Name)
  (dig "metadata" "annotations" "sparkyard.io/policy-in-release" "" $lastGiven)
  (and .Values.policy (not $lastGiven)) }}
{{- $isKept := dig "metadata" "annotations" "helm.sh/resource-policy" "" $live }}
{{- $staysInRelease := and .Release.IsUpgrade $live $wasInRelease (not $isKept) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparkyard-policy-given
  namespace: {{ .Release.Namespace | quote }}
  {{- if or $isUnset $isReinstall $staysInRelease }}
  annotations:
  {{- end }}
    {{- if $isUnset }}
    # The text with this hash is only for a first install. Any other is copied once to sparkyard-policy.
    sparkyard.io/default-policy: {{ sha256sum $default | quote }}
    {{- end }}
    {{- if $isReinstall }}
    sparkyard.io/reinstalled: "true"
    {{- end }}
    {{- if $staysInRelease }}
    sparkyard.io/policy-in-release: "true"
    {{- end }}
{{- with ternary $default .Values.policy $isUnset }}
data:
  {{- dict "policy.yaml" . | toYaml | nindent 2 }}
{{- end }}

{{- if $staysInRelease }}
{{- $data := $live.data | default dict }}
{{- range $live.metadata.managedFields }}
  {{- /* If Helm wrote the text last, then a policy that differs from it is a new one. */}}
  {{- if and $.Values.policy (not $lastGiven) (hasPrefix "helm" .manager) (hasKey (dig "fieldsV1" "f:data" dict .) "f:policy.yaml") }}
    {{- $_ := set $data "policy.yaml" $.Values.policy }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparkyard-policy
  namespace: {{ .Release.Namespace | quote }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson $data }}
{{- end }}
