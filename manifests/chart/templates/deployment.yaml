{{- define "sparkyard.deployment" }}
{{- $name := .name }}{{ $replicas := .replicas }}{{ $bundled := .hasScheduler }}{{ $all := .all }}
{{- with .root }}
{{- $files := ne .Values.certificates.mode "self" }}
{{- $ports := include "sparkyard.ports" . | fromJson }}
{{- $labels := include "sparkyard.selector" . | fromYaml }}
{{- $ownLabels := merge (dict) $labels (eq $name "sparkyard" | ternary dict (dict "app.kubernetes.io/component" "admission")) }}
{{- $annotations := merge (dict) (.Values.podAnnotations | default dict) }}
{{- /* kube-scheduler reads its configuration only at start. */}}
{{- if $bundled }}
  {{- $_ := set $annotations "checksum/scheduler" (include (print .Template.BasePath "/scheduler.yaml") . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "sparkyard.metadata" (dict "root" . "name" $name) }}
spec:
  replicas: {{ $replicas }}
  # On a full cluster, a new pod needs the room of the one that it replaces.
  strategy:
    rollingUpdate: {maxUnavailable: {{ or (gt (int $replicas) 1) (ne $name "sparkyard") | ternary 1 0 }}, maxSurge: 1}
  selector:
    matchLabels: {{ toJson $ownLabels }}
  template:
    metadata:
      labels: {{ toJson (merge (dict) $ownLabels (.Values.podLabels | default dict)) }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: sparkyard
      {{- include "sparkyard.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- else }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $labels }}
      {{- end }}
      containers:
        - name: sparkyard
          {{- include "sparkyard.image" . | nindent 10 }}
          args:
            - serve
            - --namespace={{ .Release.Namespace }}
            {{- if eq .Values.scheduler.mode "external" }}
            - --always-gate
            {{- end }}
            {{- if eq .Values.scheduler.mode "none" }}
            - --no-extender
            {{- else }}
            - --scheduler-name={{ .Values.scheduler.name }}
            {{- end }}
            {{- if $files }}
            - --tls-cert=/certificate/tls.crt
            - --tls-key=/certificate/tls.key
            - --tls-ca=/certificate/ca.crt
            {{- end }}
            {{- range $port, $usual := include "sparkyard.ports" (dict "Values" dict) | fromJson }}
            {{- if and (ne $port "scheduler") (ne (get $ports $port) $usual) }}
            - --{{ $port }}-listen={{ eq $port "extender" | ternary "127.0.0.1" "0.0.0.0" }}:{{ get $ports $port }}
            {{- end }}
            {{- end }}
            {{- if .Values.anonymousRead }}
            - --anonymous-read
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
            - {name: SPARKYARD_REPLICAS, value: {{ quote $all }}}
          ports:
            {{- range list "webhook" "peer" "http" }}
            - {name: {{ . }}, containerPort: {{ get $ports . }}, protocol: TCP}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          {{- include "sparkyard.securityContext" . | nindent 10 }}
          {{- if $files }}
          volumeMounts: [{name: certificate, mountPath: /certificate, readOnly: true}]
          {{- end }}
        {{- if $bundled }}
        - name: kube-scheduler
          {{- /* Managed clusters add a suffix such as -eks-1234 to their version, and Argo CD may pass only v1.34. */}}
          {{- $version := semver .Capabilities.KubeVersion.Version }}
          {{- $tag := .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch) }}
          image: {{ printf "%s:%s" .Values.scheduler.image.repository $tag | quote }}
          # The port serves only the probe, which needs no client authentication.
          command: [kube-scheduler, --config=/scheduler/config.yaml, --authentication-skip-lookup, --secure-port={{ $ports.scheduler }}]
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $ports.scheduler }}, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          resources: {{ toJson .Values.scheduler.resources }}
          {{- include "sparkyard.securityContext" . | nindent 10 }}
          volumeMounts: [{name: scheduler, mountPath: /scheduler, readOnly: true}]
        {{- end }}
      {{- if or $bundled $files }}
      volumes:
        {{- if $bundled }}
        - {name: scheduler, configMap: {name: sparkyard-scheduler}}
        {{- end }}
        {{- if eq .Values.certificates.mode "cert-manager" }}
        - {name: certificate, secret: {secretName: sparkyard-issued-tls}}
        {{- else if $files }}
        - {name: certificate, secret: {secretName: {{ required "certificates.mode is secret, so set certificates.secretName" .Values.certificates.secretName | quote }}}}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- $bundled := eq .Values.scheduler.mode "bundled" }}
{{- $all := add .Values.replicas (ternary 1 0 $bundled) }}
{{- include "sparkyard.deployment" (dict "root" . "name" "sparkyard" "replicas" .Values.replicas "hasScheduler" $bundled "all" $all) }}
{{- if $bundled }}
---
# A pod leaves the Service while any of its containers is down. So that a kube-scheduler which crashes or
# cannot be pulled does not take admission with it, one replica runs without one.
{{- include "sparkyard.deployment" (dict "root" . "name" "sparkyard-admission" "replicas" 1 "hasScheduler" false "all" $all) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: sparkyard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "sparkyard.selector" . }}
spec:
  selector: {{ include "sparkyard.selector" . }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: peer, port: 8444, targetPort: peer}
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "sparkyard.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "sparkyard.selector" . }}
