# What must not change on a Spark pod. The API server checks this itself, so kubelets, deletes and
# a rescue never wait for Sparkyard. Members of the group sparkyard:emergency are exempt.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sparkyard}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "sparkyard.namespacesIn" (dict "root" . "mode" "enforce") | nindent 4 }}
    # These two are defaults. Argo CD would take them for drift if the API server filled them in.
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
      # Labels and annotations can be written through the status and through a binding too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
  matchConditions:
    - name: not-sparkyard-or-a-rescue
      expression: >-
        request.userInfo.?username.orValue('') != 'system:serviceaccount:{{ .Release.Namespace }}:sparkyard'
        && !('sparkyard:emergency' in request.userInfo.?groups.orValue([]))
    # The API server converts both pods anew for each later stage, so a kubelet's write stops here.
    - name: touches-what-is-guarded
      expression: >-
        oldObject == null
        ? object.metadata.?annotations.orValue({}).exists(key, key.startsWith('sparkyard.io/'))
          || ['sparkyard.io/queue', 'spark-role', 'spark-app-selector'].exists(key, object.metadata.?labels[?key].hasValue())
        : object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations
          || object.metadata.?ownerReferences != oldObject.metadata.?ownerReferences
          || object.spec.?schedulingGates != oldObject.spec.?schedulingGates
  variables:
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldLabels, expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"}
    - name: changedLabels
      expression: >-
        ['sparkyard.io/queue', 'spark-role', 'spark-app-selector'].filter(key,
          variables.labels[?key] != variables.oldLabels[?key])
    # An order in a plain update has passed the webhook orders.sparkyard.io.
    - {name: isJudged, expression: "oldObject != null && request.?subResource.orValue('') == ''"}
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(key, key.startsWith('sparkyard.io/')
          && variables.annotations[?key] != variables.oldAnnotations[?key]
          && !(key == 'sparkyard.io/order' && variables.isJudged))
        + variables.oldAnnotations.filter(key, key.startsWith('sparkyard.io/') && !(key in variables.annotations))
  validations:
    - expression: >-
        oldObject == null
        || !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sparkyard.io/queue')
        || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sparkyard.io/queue')
      reason: Forbidden
      message: >-
        only Sparkyard removes the gate sparkyard.io/queue; the pod starts when its queue has room,
        and the condition sparkyard.io/Waiting says what it waits for
    - expression: size(variables.changedLabels) == 0
      reason: Forbidden
      messageExpression: >-
        'the label ' + variables.changedLabels[0] + ' of a Spark pod is fixed when it is created; submit the job again, or use sparkyard move for its queue'
    - expression: size(variables.changedAnnotations) == 0
      reason: Forbidden
      messageExpression: >-
        'the annotation ' + variables.changedAnnotations[0] + ' of a Spark pod is for Sparkyard alone to change; leave it as it is'
    # Adoption believes the owner of an executor that has missed the webhook.
    - expression: >-
        oldObject == null || 'sparkyard.io/user' in variables.annotations || variables.labels[?'spark-role'].orValue('') != 'executor'
        || object.metadata.?ownerReferences.orValue([]).all(owner, !(owner.kind in ['Pod', 'StatefulSet', 'ReplicaSet'])
          || oldObject.metadata.?ownerReferences.orValue([]).exists(old, old.uid == owner.uid && old.kind == owner.kind))
      reason: Forbidden
      message: an executor cannot be given to another driver after it is created; let that driver create its own
---
# A Binding does not have its pod's labels, so every one is looked at.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparkyard-bindings}
spec:
  policyName: sparkyard
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
---
# Selects a pod that is Spark's before or after the change. Other pods cost the API server nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparkyard}
spec:
  policyName: sparkyard
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {}
    objectSelector:
      matchExpressions: [{key: spark-role, operator: In, values: [driver, executor, connect-server]}]
    matchPolicy: Equivalent
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
