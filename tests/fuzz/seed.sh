#!/usr/bin/env bash
# Fills corpus/<target> with first inputs, made from the recorded requests and the example policy.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p corpus/{quantity,spark_conf,policy,reviews,extender,yarn}

for quantity in 1 1500m .5 +2. 1.5Gi 129e6 1e-3 7Ei; do
  printf %s "$quantity" >"corpus/quantity/$quantity.seed"
done

cp ../../docs/policy.example.yaml corpus/policy/example.seed
{
  printf 'kind: ConfigMap\ndata:\n  policy.yaml: |\n'
  sed 's/^/    /' ../../docs/policy.example.yaml
} >corpus/policy/manifest.seed

# managedFields is never read, and would draw half of the mutations.
trim='del(.. | .managedFields?)'
for call in ../fixtures/kube-scheduler/*.json; do
  jq -c "$trim" "$call" >"corpus/extender/${call##*/}.seed"
done

for review in ../fixtures/{spark-*,kubeflow,apache}/*.*.json; do
  scenario=${review%.*.json}
  name=$(tr / _ <<<"${scenario#../fixtures/}").seed
  jq -e .request "$review" >/dev/null || continue
  # A whole application, driver first. The target stores a pod under its review's UID, so the driver's
  # review gets the UID that its executors name.
  jq -cs "$trim"' | ([.. | .ownerReferences?[]? | select(.kind == "Pod").uid][0]) as $uid
    | map(select(.request.object.metadata.labels["spark-role"] == "driver").request.uid |= ($uid // .))
    | sort_by(.request.uid != $uid)[]' "$scenario".*.json >"corpus/reviews/$name"
  if [[ $review == *.driver-configmap.json ]]; then
    jq -js 'map(.request.object.data | .["spark.properties"] // .["podspec-configmap-key"]) | join("\u0000")' \
      "$scenario".*-configmap.json >"corpus/spark_conf/$name"
  fi
done

# yarn NAME SITE: settings below yarn.scheduler.capacity on stdin, saved as they are and as XML.
yarn() {
  local settings
  settings=$(sed 's/^/yarn.scheduler.capacity./')
  printf '%s\0%s' "$settings" "$2" >"corpus/yarn/$1.seed"
  printf '<?xml version="1.0"?><!-- queues --><configuration>%s</configuration>' \
    "$(sed -E 's|([^=]*)=(.*)|<property><name>\1</name><value>\2</value></property>|' <<<"$settings")" \
    >"corpus/yarn/$1.xml.seed"
}

yarn percent $'yarn.node-labels.enabled=true\nyarn.acl.enable=true\nyarn.resourcemanager.scheduler.monitor.enable=true' <<'END'
root.queues=a,default
root.a.capacity=60
root.default.capacity=40
root.a.maximum-capacity=${yarn.scheduler.capacity.root.a.capacity}
root.a.acl_submit_applications=ann,bob ops
root.a.accessible-node-labels=gpu
root.a.accessible-node-labels.gpu.capacity=100
root.a.minimum-user-limit-percent=25
root.a.user-settings.ann.weight=0.5
root.a.maximum-allocation-mb=4096
root.maximum-application-lifetime=7200
queue-mappings=u:ann:a,g:ops:default,u:%user:%user
END

yarn weights '' <<'END'
root.queues=default,t
root.default.capacity=1w
root.t.capacity=3w
root.t.auto-queue-creation-v2.enabled=true
root.t.auto-queue-creation-v2.leaf-template.ordering-policy=fair
mapping-rule-format=json
mapping-rule-json={"rules":[{"type":"user","matches":"*","policy":"user","parentQueue":"root.t","fallbackResult":"skip"}]}
END

yarn absolute 'yarn.scheduler.minimum-allocation-mb=512' <<'END'
resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator
root.queues=a
root.a.capacity=[memory=10240,vcores=12]
root.a.auto-create-child-queue.enabled=true
root.a.leaf-queue-template.capacity=[memory=1Gi,vcores=1]
END

cat >corpus/yarn/fair.xml.seed <<'END'
<allocations>
  <queue name="a"><weight>2</weight><minResources>1024 mb, 1 vcores</minResources><maxResources>50%</maxResources></queue>
  <queue name="t" type="parent"><maxChildResources>memory-mb=4096</maxChildResources><aclSubmitApps>ann ops</aclSubmitApps></queue>
  <user name="ann"><maxRunningApps>3</maxRunningApps></user>
  <defaultFairSharePreemptionTimeout>30</defaultFairSharePreemptionTimeout>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="nestedUserQueue"><rule name="primaryGroup" create="false"/></rule>
    <rule name="default" queue="a"/>
  </queuePlacementPolicy>
</allocations>
END
