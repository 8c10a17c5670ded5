import java.util.*;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies.*;
import org.apache.hadoop.yarn.util.resource.ResourceCalculator;
import org.apache.hadoop.yarn.util.resource.Resources;

/** What the FairScheduler does in place of a behaviour that is switched off. Patches says where each is called. */
public final class FairModels {
  private static FairCluster cluster;
  /** The queues whose turn has ended in this heartbeat. */
  static final Set<FSQueue> blocked = new HashSet<>();
  /** The applications that have passed the limit on drivers. */
  private static final Set<FSAppAttempt> active = new HashSet<>();

  /** The application for which Hadoop is choosing victims. */
  static FSAppAttempt beneficiary;

  static void startOver(FairCluster next) {
    cluster = next;
    active.clear();
  }

  /** A container that lacks room ends the turn of the lowest queue in which it lacks it. */
  public static boolean fitsInTurn(FSAppAttempt app) {
    for (FSQueue queue = app.getQueue(); queue != null; queue = queue.getParent()) {
      if (blocked.contains(queue)) {
        return false;
      }
    }
    for (FSQueue queue = app.getQueue(); queue != null; queue = queue.getParent()) {
      if (!Resources.fitsIn(Resources.add(queue.getResourceUsage(), NodeChoice.nextAsk(app)), maximum(queue))) {
        blocked.add(queue);
        return false;
      }
    }
    return true;
  }

  private static Resource maximum(FSQueue queue) {
    return queue == null ? cluster.scheduler.getClusterResource() : Resources.componentwiseMin(queue.getMaxShare(), maximum(queue.getParent()));
  }

  /** Checks the limit on drivers in their order of arrival, and counts each that passes from then on. */
  static void activate() throws Exception {
    List<FSAppAttempt> apps = cluster.attempts(FSAppAttempt.class);
    for (FSAppAttempt app : apps) {
      if (Switches.isOff("DriverChargedLate") && !active.contains(app) && (boolean) call(app.getQueue(), "isRunnableApp", app)) {
        Resource waiting = Resources.clone(NodeChoice.nextAsk(app));
        apps.stream().filter(other -> other.getQueue() == app.getQueue() && active.contains(other) && !other.isAmRunning())
            .forEach(other -> Resources.addTo(waiting, NodeChoice.nextAsk(other)));
        if ((boolean) call(app.getQueue(), "canRunAppAM", waiting)) {
          active.add(app);
        }
      }
    }
  }

  /** Calls a method that Hadoop does not open to other packages. */
  static Object call(Object owner, String method, Object... arguments) throws Exception {
    return MethodUtils.invokeMethod(owner, true, method, arguments);
  }

  public static boolean isActive(FSAppAttempt app) {
    return active.contains(app);
  }

  public static boolean hasNoDriver(FSLeafQueue leaf) {
    return cluster.attempts(FSAppAttempt.class).stream()
        .noneMatch(app -> app.getQueue() == leaf && (app.isAmRunning() || active.contains(app)));
  }

  /** The limit on drivers, from a fair share that is not rounded. */
  public static Resource driverLimit(FSLeafQueue leaf, float part) {
    double exact = Double.parseDouble(Float.toString(part));
    return Resource.newInstance(
        (long) (share(leaf, Resource.MEMORY_INDEX) * exact + 1e-6), (int) Math.ceil(share(leaf, Resource.VCORES_INDEX) * exact - 1e-6));
  }

  private static double share(FSQueue queue, int resource) {
    if (queue.getParent() == null) {
      return amount(maximum(null), resource);
    }
    double whole = share(queue.getParent(), resource);
    List<FSQueue> busy = queue.getParent().getChildQueues().stream().filter(FSQueue::isActive).toList();
    double minimums = busy.stream().mapToDouble(each -> at(0, each, resource)).sum();
    if (minimums > whole) {
      return at(0, queue, resource) * (Switches.isOff("MinimumsBeyondParent") ? whole / minimums : 1);
    }
    double low = 0;
    double high = 1e9;
    for (int round = 0; round < 80; round++) {
      double rate = (low + high) / 2;
      if (busy.stream().mapToDouble(each -> at(rate, each, resource)).sum() > whole) {
        high = rate;
      } else {
        low = rate;
      }
    }
    return at(low, queue, resource);
  }

  /** A queue's share if each unit of weight gets this much. */
  private static double at(double rate, FSQueue queue, int resource) {
    return Math.min(Math.max(rate * queue.getWeight(), amount(queue.getMinShare(), resource)), amount(maximum(queue), resource));
  }

  private static double amount(Resource amounts, int resource) {
    return amounts.getResourceInformation(resource).getValue();
  }

  /** The first application in line that may start a container, while its leaf has less than it may win back. */
  public static FSAppAttempt claimant(FSLeafQueue leaf, TreeSet<FSAppAttempt> line) throws Exception {
    Resource due = Resources.none();
    if (cluster.now > (long) call(leaf, "getMinSharePreemptionTimeout")) {
      due = Resources.componentwiseMin(leaf.getMinShare(), leaf.getFairShare());
    }
    if (cluster.now > (long) call(leaf, "getFairSharePreemptionTimeout")) {
      due = Resources.componentwiseMax(due, Resources.multiply(leaf.getFairShare(), (float) call(leaf, "getFairSharePreemptionThreshold")));
    }
    ResourceCalculator calculator = leaf.getParent().getPolicy().getResourceCalculator();
    for (FSAppAttempt app : line) {
      if (!(boolean) call(app, "isOverAMShareLimit")) {
        Resource more = Resources.add(leaf.getResourceUsage(), NodeChoice.nextAsk(app));
        boolean isDue = calculator.compare(maximum(null), leaf.getResourceUsage(), due, true) < 0;
        return isDue && calculator.fitsIn(more, leaf.getFairShare()) ? app : null;
      }
    }
    return null;
  }

  public static boolean isAboveItsShare(FSLeafQueue leaf) {
    return leaf != beneficiary.getQueue()
        && leaf.getParent().getPolicy().checkIfUsageOverFairShare(leaf.getResourceUsage(), leaf.getFairShare());
  }

  /** The lowest queue whose maximum stops the beneficiary, or null. Room outside it is of no use. */
  public static FSQueue fullQueue() {
    for (FSQueue queue = beneficiary.getQueue(); queue != null; queue = queue.getParent()) {
      if (!Resources.fitsIn(Resources.add(queue.getResourceUsage(), NodeChoice.nextAsk(beneficiary)), queue.getMaxShare())) {
        return queue;
      }
    }
    return null;
  }

  public static boolean makesRoom(FSLeafQueue leaf) {
    return fullQueue() == null || (leaf.getName() + ".").startsWith(fullQueue().getName() + ".");
  }

  public static Comparator<Schedulable> byMemory(FSLeafQueue leaf) {
    return (leaf.getPolicy() instanceof FifoPolicy ? leaf.getPolicy() : SchedulingPolicy.getInstance(FairSharePolicy.class)).getComparator();
  }
}
