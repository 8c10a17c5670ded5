# A misspelt mode would silently leave its namespace in the default one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sparkyard-mode}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector:
      matchExpressions: [{key: sparkyard.io/mode, operator: Exists}]
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE], scope: Cluster}
  validations:
    - expression: >-
        object.metadata.?labels[?'sparkyard.io/mode'].orValue('off') in ['enforce', 'observe', 'off']
        || oldObject != null && object.metadata.?labels[?'sparkyard.io/mode'] == oldObject.metadata.?labels[?'sparkyard.io/mode']
      message: the label sparkyard.io/mode names no mode; write enforce, observe or off
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparkyard-mode}
spec:
  policyName: sparkyard-mode
  validationActions: [Deny]
