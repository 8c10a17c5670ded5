{{- if eq .Values.priorityClassName "sparkyard" }}
# Jobs must never crowd out what admits them. Some managed clusters keep the system classes to kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: sparkyard}
value: 1000000000
{{- end }}
