import com.fasterxml.jackson.databind.JsonNode;
import java.util.*;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueResourceQuotas;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerApp;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy.IteratorSelector;
import org.apache.hadoop.yarn.util.resource.ResourceCalculator;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;
import org.apache.hadoop.yarn.util.resource.Resources;

/** What the CapacityScheduler does in place of a behaviour that is switched off. Patches says where each is called. */
public final class CapacityModels {
  /** More than the error of a few operations on 32-bit floats, as a part of the result. */
  private static final double FLOAT_ERROR = 2e-6;

  static CapacityCluster cluster;
  public static boolean isRefreshing;
  /** The last guarantee that Hadoop worked out from a percentage, before it rounded that. */
  public static double unrounded;
  private static String partition = "";

  /** Called before Hadoop hands out room in this partition. */
  static void enter(String label) {
    partition = label;
    if (Switches.isOff("StaleActiveUsers")) {
      List<FiCaSchedulerApp> apps = cluster.apps();
      apps.forEach(app -> app.getCSLeafQueue().getUsersManager().deactivateApplication(app.getUser(), app.getApplicationId()));
      for (FiCaSchedulerApp app : apps) {
        if (competes(app, label, apps)) {
          app.getCSLeafQueue().getUsersManager().activateApplication(app.getUser(), app.getApplicationId());
        }
      }
    } else if (Switches.isOff("UsersOfOtherPartitions")) {
      for (FiCaSchedulerApp app : cluster.apps()) {
        UsersManager users = app.getCSLeafQueue().getUsersManager();
        if (!counts(app, label)) {
          users.deactivateApplication(app.getUser(), app.getApplicationId());
          cluster.setAside.add(app);
        } else if (cluster.setAside.remove(app) && !app.getSchedulerKeys().isEmpty()) {
          users.activateApplication(app.getUser(), app.getApplicationId());
        }
      }
    }
  }

  private static boolean counts(FiCaSchedulerApp app, String label) {
    return !Switches.isOff("UsersOfOtherPartitions") || app.getAppAMNodePartitionName().equals(label);
  }

  private static boolean isPending(FiCaSchedulerApp app) {
    return app.getCSLeafQueue().getPendingApplications().contains(app);
  }

  /** Whether this application wants more, and its user runs something in its queue. */
  private static boolean competes(FiCaSchedulerApp app, String label, List<FiCaSchedulerApp> apps) {
    boolean asks = app.getLiveContainersMap().isEmpty() || !app.getSchedulerKeys().isEmpty();
    return asks && counts(app, label) && apps.stream().anyMatch(other -> other.getQueue() == app.getQueue()
        && other.getUser().equals(app.getUser()) && counts(other, label) && other.isRunnable() && !isPending(other));
  }

  /** The users who share the queue's limit on ApplicationMasters now. */
  public static int users(AbstractLeafQueue leaf, String label) {
    List<FiCaSchedulerApp> apps = cluster.apps();
    return (int) apps.stream()
        .filter(app -> app.getQueue() == leaf && (counts(app, label) && isPending(app) || competes(app, label, apps)))
        .map(FiCaSchedulerApp::getUser).distinct().count();
  }

  public static int heldApps(AbstractLeafQueue leaf, String user) {
    return (int) cluster.apps().stream()
        .filter(app -> app.getQueue() == leaf && app.getUser().equals(user) && !app.isRunnable()).count();
  }

  static void removeIdleQueues() throws Exception {
    if (!Switches.isOff("IdleCreatedQueue")) {
      return;
    }
    for (CSQueue queue : List.copyOf(cluster.scheduler.getCapacitySchedulerQueueManager().getQueues().values())) {
      if (queue instanceof LeafQueue leaf && leaf.isDynamicQueue() && leaf.getNumApplications() == 0) {
        ((AbstractParentQueue) leaf.getParent()).removeChildQueue(leaf);
      }
    }
  }

  /** Whether the application's next container, with those that it needs, is more than its queue may ever have. */
  public static boolean neverFits(FiCaSchedulerApp app) {
    String label = app.getAppAMNodePartitionName();
    Resource needed = Resources.clone(app.getAMResource(label));
    if (!app.isWaitingForAMContainer() && !app.getSchedulerKeys().isEmpty()) {
      Resources.addTo(needed, NodeChoice.nextAsk(app));
    }
    return !Resources.fitsIn(calculator(), needed, app.getCSLeafQueue().getEffectiveMaxCapacity(label));
  }

  public static Resource sizeOf(String label) {
    return cluster.context.getNodeLabelManager().getResourceByLabel(label, null);
  }

  /** Puts the partition at hand in the place of the whole cluster. */
  public static Resource partitionFor(Resource whole) {
    return cluster != null && whole.equals(cluster.scheduler.getClusterResource()) ? sizeOf(partition) : whole;
  }

  /** The queue with the larger guarantee goes first, and then the first by name. */
  public static int orderOfEquals(CSQueue one, CSQueue other, String label) {
    Comparator<CSQueue> byGuarantee =
        Comparator.comparing(queue -> -calculator().ratio(queue.getEffectiveCapacity(label), sizeOf(label)));
    return byGuarantee.thenComparing(CSQueue::getQueuePath).compare(one, other);
  }

  /**
   * Corrects Hadoop's guarantee (0) or maximum (1) to Sparkyard's, but by no more than rounding can
   * explain: 2 MiB, a core or a GPU.
   */
  public static void unround(QueueResourceQuotas quotas, String label, int which, Resource amounts) {
    if (cluster == null || Switches.bounds == null || amounts == Resources.none()) {
      return;
    }
    CSQueue queue = find(cluster.scheduler.getRootQueue(), quotas);
    JsonNode exact = Switches.bounds.path(queue == null ? "" : queue.getQueuePath() + (label.isEmpty() ? "" : "@" + label));
    for (int index = 0; !exact.isMissingNode() && index < ResourceUtils.getNumberOfCountableResourceTypes(); index++) {
      long amount = exact.get(which).get(index).asLong();
      if (Math.abs(amount - amounts.getResourceInformation(index).getValue()) <= (index == 0 ? 2 : 1)) {
        amounts.setResourceValue(index, amount);
      }
    }
  }

  private static CSQueue find(CSQueue queue, QueueResourceQuotas quotas) {
    if (queue.getQueueResourceQuotas() == quotas) {
      return queue;
    }
    List<CSQueue> children = queue instanceof AbstractParentQueue ? queue.getChildQueues() : List.of();
    return children.stream().map(child -> find(child, quotas)).filter(Objects::nonNull).findAny().orElse(null);
  }

  /** Multiplies, and rounds once, to a multiple of the step. */
  public static Resource multiply(Resource amounts, double factor, Resource step, boolean up) {
    Resource product = Resources.clone(amounts);
    for (int index = 0; index < ResourceUtils.getNumberOfCountableResourceTypes(); index++) {
      long unit = Math.max(1, step.getResourceInformation(index).getValue());
      double steps = amounts.getResourceInformation(index).getValue() * factor / unit;
      product.setResourceValue(index, unit * (long) (up ? Math.ceil(steps * (1 - FLOAT_ERROR)) : steps * (1 + FLOAT_ERROR)));
    }
    return product;
  }

  public static boolean isSame(float one, float other) {
    return Math.abs(one - other) <= one * FLOAT_ERROR / 4;
  }

  /** A user's limit rises as the user grows, so it bounds the demand only of one who is over it. */
  public static Resource limitToGrowTo(AbstractLeafQueue leaf, String user, String label, Resource limit) {
    return Resources.greaterThan(calculator(), sizeOf(label), leaf.getUser(user).getUsed(label), limit) ? Resources.none() : sizeOf(label);
  }

  /** Once preemption has begun, a leaf that is not starved gets nothing while another is. */
  public static boolean yieldsToStarved(AbstractLeafQueue leaf) {
    return cluster.isPreempting() && !isStarved(leaf) && cluster.apps().stream().anyMatch(app -> isStarved(app.getCSLeafQueue()));
  }

  /** Whether the leaf's guarantee covers the next container that it would grant. */
  private static boolean isStarved(AbstractLeafQueue leaf) {
    Resource guarantee = leaf.getEffectiveCapacity(""), size = sizeOf("");
    var line = leaf.getOrderingPolicy().getAssignmentIterator(IteratorSelector.EMPTY_ITERATOR_SELECTOR);
    while (line.hasNext()) {
      FiCaSchedulerApp app = line.next();
      Resource limit = leaf.getResourceLimitForActiveUsers(app.getUser(), size, "", SchedulingMode.RESPECT_PARTITION_EXCLUSIVITY);
      if (!app.getSchedulerKeys().isEmpty() && Resources.fitsIn(calculator(), NodeChoice.nextAsk(app), guarantee)
          && !Resources.greaterThan(calculator(), size, leaf.getUser(app.getUser()).getUsed(), limit)) {
        return Resources.fitsIn(calculator(), Resources.add(leaf.getUsedResources(), NodeChoice.nextAsk(app)), guarantee);
      }
    }
    return false;
  }

  /** The part of what a leaf waits for that its own guarantee covers. */
  public static Resource covered(AbstractLeafQueue leaf, String label, Resource pending) {
    Resource room = Resources.subtract(leaf.getEffectiveCapacity(label), leaf.getQueueResourceUsage().getUsed(label));
    return Resources.componentwiseMin(pending, Resources.componentwiseMax(room, Resources.none()));
  }

  private static ResourceCalculator calculator() {
    return cluster.scheduler.getResourceCalculator();
  }
}
