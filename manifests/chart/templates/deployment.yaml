{{- $files := ne .Values.certificates.mode "self" }}
{{- $bundled := eq .Values.scheduler.mode "bundled" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "sparkyard.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ include "sparkyard.selector" . }}
  template:
    metadata:
      labels: {{ include "sparkyard.selector" . }}
      annotations:
        # kube-scheduler reads its configuration only at start.
        checksum/scheduler: {{ include (print .Template.BasePath "/scheduler.yaml") . | sha256sum }}
    spec:
      serviceAccountName: sparkyard
      {{- include "sparkyard.placement" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "sparkyard.selector" . }}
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
            {{- if .Values.anonymousRead }}
            - --anonymous-read
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: SPARKYARD_REPLICAS, value: {{ max 1 .Values.replicas | quote }}}
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: peer, containerPort: 8444}
            - {name: http, containerPort: 8080}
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
          {{- /* Managed clusters add a suffix such as -eks-1234 to their version. */}}
          {{- $version := .Values.scheduler.image.tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version) }}
          image: {{ printf "%s:%s" .Values.scheduler.image.repository $version | quote }}
          # The port serves only the probe, which needs no client authentication.
          command: [kube-scheduler, --config=/scheduler/config.yaml, --authentication-skip-lookup]
          # No readiness probe: the scheduler's state must not take the webhook out of service.
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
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
