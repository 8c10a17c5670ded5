{{/* Expressions in CEL that the webhooks share. Each is on one line, and in brackets. */}}

{{- define "sparkyard.usualSchedulers" -}}
['', 'default-scheduler', 'gke.io/optimize-utilization-scheduler'{{ if ne .Values.scheduler.mode "none" }}, '{{ .Values.scheduler.name }}'{{ end }}]
{{- end }}

{{/* A pod names another scheduler or Kueue's queue, and no queue of Sparkyard's. */}}
{{- define "sparkyard.podNamesOther" -}}
(object.metadata.?labels[?'sparkyard.io/queue'].orValue('') == ''
{{- "" }} && (!(object.spec.?schedulerName.orValue('') in {{ include "sparkyard.usualSchedulers" . }})
{{- "" }} || object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue()))
{{- end }}

{{/* The same of an operator's resource, which also has no stamp of who applied it. */}}
{{- define "sparkyard.resourceNamesOther" -}}
(!object.metadata.?labels[?'sparkyard.io/queue'].hasValue() && !object.metadata.?annotations[?'sparkyard.io/creator'].hasValue()
{{- "" }} && (object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].hasValue()
{{- "" }} || [object.?spec.?batchScheduler, object.?spec.?template.?batchScheduler, object.?spec.?driver.?schedulerName,
{{- "" }} object.?spec.?sparkConf[?'spark.kubernetes.scheduler.name']]
{{- "" }}.exists(name, !(name.orValue('') in {{ include "sparkyard.usualSchedulers" . }}))))
{{- end }}

{{- define "sparkyard.isAdmitted" -}}
object.metadata.?annotations[?'sparkyard.io/user'].hasValue()
{{- end }}

{{- define "sparkyard.isFromController" -}}
(request.userInfo.?username.orValue('') in ['system:kube-controller-manager',
{{- "" }} 'system:serviceaccount:kube-system:statefulset-controller', 'system:serviceaccount:kube-system:replicaset-controller'])
{{- end }}

{{/* The sender is the service account that this pod spec runs as. */}}
{{- define "sparkyard.isFromOwnAccount" -}}
(request.userInfo.?username.orValue('') == 'system:serviceaccount:' + request.namespace + ':' + {{ . }}.?serviceAccountName.orValue('default'))
{{- end }}

{{/* An executors' template that its own service account writes, with none of Sparkyard's annotations. */}}
{{- define "sparkyard.isPlainExecutorTemplate" -}}
(object.spec.?template.?metadata.?labels[?'spark-role'].orValue('') == 'executor'
{{- "" }} && {{ include "sparkyard.isFromOwnAccount" "object.spec.?template.?spec" }}
{{- "" }} && !object.spec.template.metadata.?annotations[?'sparkyard.io/creator'].hasValue())
{{- end }}

{{/* A driver's configuration leaves the image to Sparkyard. */}}
{{- define "sparkyard.hasAutoImage" -}}
object.?data[?'spark.properties'].orValue('').matches('(?m)container[.]image=auto$')
{{- end }}
