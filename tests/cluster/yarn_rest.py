"""Reads the cluster that yarn_rest.rs has set up, then moves and kills the job `orders`."""

import os
import sys
import time

from yarn_api_client import ResourceManager
from yarn_api_client.errors import APIError

POD_MB = 1408


def has(actual, **expected):
    """Compares types too: some clients refuse 3.0 where YARN sends 3."""
    seen = {key: actual.get(key) for key in expected}
    assert repr(seen) == repr(expected), f"expected {expected}, saw {seen}"


def refused(call, status, words):
    try:
        call()
    except APIError as error:
        assert f"status: {status}" in str(error) and words in str(error), error
        assert "RemoteException" in str(error), error
    else:
        raise AssertionError(f"expected {status}: {words}")


def eventually(expected, probe):
    deadline = time.monotonic() + 90
    while (seen := probe()) != expected:
        assert time.monotonic() < deadline, f"expected {expected}, last saw {seen}"
        time.sleep(0.1)


def bearer(request):
    request.headers["Authorization"] = f"Bearer {os.environ['TOKEN']}"
    return request


def ids(**filters):
    apps = yarn.cluster_applications(**filters).data["apps"]["app"]
    return sorted(app["id"] for app in apps)


yarn = ResourceManager([sys.argv[1]])
has(yarn.cluster_information().data["clusterInfo"], state="STARTED", haState="ACTIVE")

metrics = yarn.cluster_metrics().data["clusterMetrics"]
has(metrics, appsSubmitted=3, appsRunning=2, appsCompleted=1, appsPending=0)
has(metrics, totalMB=32768, allocatedMB=5 * POD_MB, availableMB=32768 - 5 * POD_MB)
has(metrics, totalVirtualCores=8, allocatedVirtualCores=5, availableVirtualCores=3)
has(metrics, containersAllocated=5, containersPending=1, containersReserved=0)
has(metrics, totalNodes=3, activeNodes=2, decommissionedNodes=1, lostNodes=0)
assert all(type(value) is int for value in metrics.values()), metrics

root = yarn.cluster_scheduler().data["scheduler"]["schedulerInfo"]
has(root, type="capacityScheduler", capacity=100.0, usedCapacity=56.25)
etl, adhoc = (yarn.cluster_scheduler_queue(name) for name in ("etl", "adhoc"))
has(etl, queuePath="root.prod.etl", type="capacitySchedulerLeafQueueInfo", queues=None)
has(etl, capacity=50.0, absoluteCapacity=37.5, absoluteUsedCapacity=31.25)
has(etl, numActiveApplications=1, numContainers=3, maxApplications=9, userLimit=100)
has(etl["resourcesUsed"], memory=3 * POD_MB, vCores=3)
has(etl["usedAMResource"], memory=POD_MB, vCores=1)
has(etl["AMResourceLimit"], vCores=3)
has(adhoc, usedCapacity=100.0, maxCapacity=25.0, pendingContainers=1)
has(adhoc["users"]["user"][0], username="bob", numActiveApplications=1)
has(yarn.cluster_queue_partition(adhoc, ""), absoluteUsedCapacity=25.0)

nodes = yarn.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]
assert [node["id"] for node in nodes] == ["node-1", "node-2"], nodes
assert sum(node["usedMemoryMB"] for node in nodes) == 5 * POD_MB, nodes
has(yarn.cluster_node("node-3").data["node"], state="DECOMMISSIONED", numContainers=0)

app = yarn.cluster_application("orders").data["app"]
has(app, queue="root.prod.etl", state="RUNNING", applicationType="SPARK")
has(app, allocatedMB=3 * POD_MB, allocatedVCores=3, runningContainers=3, finishedTime=0)
assert abs(app["startedTime"] + app["elapsedTime"] - time.time() * 1000) < 60_000, app
has(yarn.cluster_application(app["uid"]).data["app"], id="orders")
done = yarn.cluster_application("done").data["app"]
has(done, state="FINISHED", finalStatus="SUCCEEDED", progress=100.0, allocatedMB=-1)
attempts = yarn.cluster_application_attempts("orders").data["appAttempts"]
has(attempts["appAttempt"][0], id=1, containerId="orders", appAttemptState="RUNNING")

assert ids() == ids(application_types=["spark"]) == ["done", "explore", "orders"]
assert ids(states=["RUNNING", "NEW"]) == ["explore", "orders"]
assert ids(queue="prod") == ["done", "orders"]
assert ids(user="bob") == ids(name="explore") == ids(queue="adhoc") == ["explore"]
assert ids(final_status="SUCCEEDED") == ids(finished_time_begin=1) == ["done"]
assert (
    ids(state="NEW") == ids(application_types=["TEZ"]) == ids(started_time_end=1) == []
)
assert len(ids(limit=2)) == 2
counted = yarn.cluster_application_statistics(states=["RUNNING"]).data["appStatInfo"]
assert counted["statItem"] == [{"state": "RUNNING", "type": "*", "count": 2}], counted

refused(lambda: yarn.cluster_application("none"), 404, "there is no application")
refused(lambda: yarn.cluster_applications(limit="many"), 400, "limit")
refused(yarn.cluster_scheduler_conf_mutation, 404, "does not have this part")
refused(
    lambda: yarn.cluster_application_kill("orders"), 401, "needs a Kubernetes token"
)

owner = ResourceManager([sys.argv[1].replace("http:", "https:")], auth=bearer, verify=os.environ["CA"])
refused(lambda: owner.cluster_application_kill("explore"), 403, "neither owns")
has(owner.cluster_change_application_priority("orders", 3).data, priority=3)
eventually(
    {"priority": 3}, lambda: yarn.cluster_get_application_priority("orders").data
)
has(owner.cluster_change_application_queue("orders", "ml").data, queue="root.prod.ml")
eventually(["done", "orders"], lambda: ids(queue="ml"))
owner.cluster_application_kill("orders")
eventually({"state": "KILLED"}, lambda: yarn.cluster_application_state("orders").data)
has(owner.cluster_application_kill("orders").data, state="KILLED")
