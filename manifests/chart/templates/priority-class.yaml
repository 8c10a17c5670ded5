{{- if eq .Values.priorityClassName "sparkyard" }}
# Jobs must never crowd out what admits them. Some managed clusters keep the system classes to kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: {{ include "sparkyard.priorityClass" . }}}
value: 1000000000
# The cluster's own scheduler does not know that evicting a driver ends a job.
preemptionPolicy: Never
{{- end }}
