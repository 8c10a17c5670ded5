import java.util.HashSet;
import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.AbstractLeafQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerApp;
import org.apache.hadoop.yarn.util.resource.Resources;

/** Looks inside Hadoop for the states that Sparkyard does not copy. Each is one letter. */
final class Evidence {
  private final Set<String> seen = new TreeSet<>();

  void look(CapacityScheduler scheduler, Iterable<FiCaSchedulerApp> apps) {
    Resource cluster = scheduler.getClusterResource();
    Resource free = Resources.subtract(cluster, scheduler.getRootQueue().getUsedResources());
    Set<AbstractLeafQueue> asking = new HashSet<>();
    for (FiCaSchedulerApp app : apps) {
      if (asks(app)) {
        asking.add(app.getCSLeafQueue());
      }
    }
    for (AbstractLeafQueue leaf : asking) {
      Set<String> competing = new HashSet<>();
      for (FiCaSchedulerApp app : apps) {
        if (app.getCSLeafQueue() == leaf && asks(app) && leaf.getUser(app.getUser()) != null
            && leaf.getUser(app.getUser()).getActiveApplications() > 0) {
          competing.add(app.getUser());
        }
      }
      // u: its set of active users is not the users who run something and want more.
      if (!competing.equals(activeUsers(leaf))) {
        seen.add("u");
      }
      // v: the smaller of two limits, taken as a whole vector, passes the other in some resource.
      Resource maximum = leaf.getEffectiveMaxCapacity("");
      Resource reach = Resources.add(free, leaf.getUsedResources());
      Resource limit = Resources.min(scheduler.getResourceCalculator(), cluster, maximum, reach);
      if (!Resources.fitsIn(scheduler.getResourceCalculator(), limit, Resources.componentwiseMin(maximum, reach))) {
        seen.add("v");
      }
    }
  }

  private static Object activeUsers(AbstractLeafQueue leaf) {
    try {
      var field = leaf.getUsersManager().getClass().getDeclaredField("activeUsersSet");
      field.setAccessible(true);
      return field.get(leaf.getUsersManager());
    } catch (ReflectiveOperationException cause) {
      throw new IllegalStateException("this Hadoop keeps its active users elsewhere", cause);
    }
  }

  private static boolean asks(FiCaSchedulerApp app) {
    return app.getAppAttemptResourceUsage().getPending().getMemorySize() > 0;
  }

  /** What has been seen since the last call. */
  String take() {
    String letters = String.join("", seen);
    seen.clear();
    return letters;
  }
}
