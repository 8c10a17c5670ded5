apiVersion: v1
kind: Namespace
metadata:
  name: sparkyard-system
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sparkyard, namespace: sparkyard-system}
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
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # A driver's ConfigMap says how large its executors will be.
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkyard}
subjects: [{kind: ServiceAccount, name: sparkyard, namespace: sparkyard-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkyard, namespace: sparkyard-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-policy], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sparkyard-policy-last-good], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sparkyard, namespace: sparkyard-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkyard}
subjects: [{kind: ServiceAccount, name: sparkyard, namespace: sparkyard-system}]
---
# The second kube-scheduler has the rights of the first.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sparkyard-scheduler, namespace: sparkyard-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: sparkyard-scheduler, namespace: sparkyard-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkyard-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: sparkyard-scheduler, namespace: sparkyard-system}]
