import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.monitor.capacity.ProportionalCapacityPreemptionPolicy;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeImpl;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceLimits;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplicationAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerApp;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.*;

/** A cluster with the CapacityScheduler. */
final class CapacityCluster extends Cluster<CapacityScheduler> {
  /** The applications that a model has taken off their users' counts while it serves another partition. */
  final Set<FiCaSchedulerApp> setAside = new HashSet<>();
  private ProportionalCapacityPreemptionPolicy preemption;

  CapacityCluster(Configuration defaults, JsonNode scenario) throws Exception {
    super(new CapacityScheduler(), configuration(defaults, scenario), scenario);
    CapacityModels.cluster = this;
  }

  private static Configuration configuration(Configuration defaults, JsonNode scenario) {
    CapacityModels.cluster = null;
    Configuration conf = new Configuration(defaults);
    scenario.get("scheduler").fields()
        .forEachRemaining(key -> conf.set("yarn.scheduler.capacity." + key.getKey(), key.getValue().asText()));
    return conf;
  }

  List<FiCaSchedulerApp> apps() {
    return attempts(FiCaSchedulerApp.class);
  }

  @Override
  String path(SchedulerApplicationAttempt attempt) {
    return ((FiCaSchedulerApp) attempt).getCSLeafQueue().getQueuePath();
  }

  /** Hadoop looks at its ApplicationMaster limits only on events, such as a node that joins. This stands in for one. */
  @Override
  void refresh() throws Exception {
    CapacityModels.removeIdleQueues();
    CapacityModels.enter("");
    CapacityModels.isRefreshing = true;
    Resource size = scheduler.getClusterResource();
    scheduler.getRootQueue().updateClusterResource(size, new ResourceLimits(size));
    CapacityModels.isRefreshing = false;
  }

  @Override
  void heartbeat(RMNodeImpl node) {
    CapacityModels.enter(scheduler.getNode(node.getNodeID()).getPartition());
    super.heartbeat(node);
  }

  @Override
  void add(AppAddedSchedulerEvent event) {
    // Hadoop orders held applications by their start in real milliseconds, and ties at random.
    long newest = apps().stream().mapToLong(FiCaSchedulerApp::getStartTime).max().orElse(0);
    while (System.currentTimeMillis() <= newest) {
      LockSupport.parkNanos(100_000);
    }
    super.add(event);
    ApplicationId id = event.getApplicationId();
    var added = scheduler.getSchedulerApplications().get(id);
    if (Switches.isOff("ClosedPartition") && added != null && !isOpen((CSQueue) added.getQueue(), label(id))) {
      scheduler.handle(new AppRemovedSchedulerEvent(id, RMAppState.FAILED));
    }
  }

  private static boolean isOpen(CSQueue queue, String label) {
    Set<String> open = queue.getAccessibleNodeLabels();
    return label.isEmpty() || open.contains(label) || open.contains("*");
  }

  @Override
  void remove(SchedulerApplicationAttempt attempt) {
    FiCaSchedulerApp app = (FiCaSchedulerApp) attempt;
    if (Switches.isOff("EndedWhileHeld") && !app.isRunnable()) {
      // This puts it on the count that Hadoop is about to take it off.
      app.getCSLeafQueue().getUsersManager().getUserAndAddIfAbsent(app.getUser()).submitApplication();
    }
    super.remove(attempt);
  }

  boolean isPreempting() {
    return preemption != null;
  }

  @Override
  void preempt() {
    if (preemption == null) {
      preemption = new ProportionalCapacityPreemptionPolicy(context, scheduler, () -> now);
    }
    events.clear();
    try {
      preemption.editSchedule();
    } catch (NullPointerException failure) {
      // Hadoop's monitor skips a round that fails, as each does while a parent has no children.
      if (Switches.isOff("ParentWithoutChildren")) {
        throw failure;
      }
    }
    for (Object event : List.copyOf(events)) {
      if (event instanceof ContainerPreemptEvent order) {
        scheduler.handle(order);
      }
    }
  }
}
