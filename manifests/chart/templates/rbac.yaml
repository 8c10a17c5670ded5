apiVersion: v1
kind: ServiceAccount
metadata: {{ include "sparkyard.metadata" (dict "root" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sparkyard}
rules:
  # Patch removes gates and records grants. Delete ends pods that never start or outlive their job.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  # The sparkyard.io/Waiting condition.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces, nodes, resourcequotas], verbs: [list, watch]}
  # How small an executor may be while it waits for quota.
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  # On which nodes a pod's volumes let it run.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  # A driver's ConfigMap says how large its executors will be.
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  # The kubelet's Events tell a long image pull from a pod that is stuck.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  # Who calls the dashboard and the APIs, and what they may see.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # An operator's resource says who applied it. These need not exist.
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications, scheduledsparkapplications, sparkconnects], verbs: [get]}
  - {apiGroups: [spark.apache.org], resources: [sparkapplications], verbs: [get]}
  # The caBundle, and whether Sparkyard is switched on.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [sparkyard]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkyard}
subjects: {{ include "sparkyard.subjects" (dict "root" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "sparkyard.metadata" (dict "root" .) }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-policy], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-policy-last-good], verbs: [create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ include "sparkyard.reports" . }}, verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-modes, sparkyard-orders], verbs: [list, watch, create, patch]}
  # RBAC cannot limit a plain create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sparkyard, sparkyard-scheduler], verbs: [get, update]}
  {{- if eq .Values.certificates.mode "self" }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [sparkyard-tls], verbs: [get, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "sparkyard.metadata" (dict "root" .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkyard}
subjects: {{ include "sparkyard.subjects" (dict "root" .) }}
---
# Whoever has this role sees all queues and applications, with their users' names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "sparkyard.metadata" (dict "root" . "name" "sparkyard-viewer") }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ include "sparkyard.reports" . }}, verbs: [get]}
{{- with .Values.viewers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "sparkyard.metadata" (dict "root" $ "name" "sparkyard-viewer") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkyard-viewer}
subjects: {{ toJson . }}
{{- end }}
