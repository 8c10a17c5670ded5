import java.util.*;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.Queue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplicationAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNode;
import org.apache.hadoop.yarn.util.resource.Resources;

/**
 * Sparkyard's choice of a node, for Hadoop to use in place of the node that sent the
 * heartbeat. Hadoop still decides whose turn it is, and checks every limit.
 */
public final class NodeChoice {
  private static List<SchedulerNode> all;
  private static final Map<SchedulerNode, Resource> kept = new HashMap<>();
  private static final Set<Queue> leavesThatKeep = new HashSet<>();
  private static final Set<SchedulerApplicationAttempt> passedOver = new HashSet<>();

  static void startOver(List<? extends SchedulerNode> nodes) {
    all = List.copyOf(nodes);
    kept.clear();
    leavesThatKeep.clear();
    passedOver.clear();
  }

  public static Resource nextAsk(SchedulerApplicationAttempt app) {
    return app.getAppSchedulingInfo().getNextPendingAsk().getPerAllocationResource();
  }

  private static Resource free(SchedulerNode node) {
    return Resources.subtract(node.getUnallocatedResource(), kept.getOrDefault(node, Resources.none()));
  }

  /** The nodes of the application's partition, the fullest first, and the empty ones last. */
  private static List<SchedulerNode> nodes(SchedulerApplicationAttempt app) {
    return all.stream()
        .filter(node -> node.getPartition().equals(Objects.toString(app.getAppAMNodePartitionName(), "")))
        .sorted(Comparator.comparing((SchedulerNode node) -> free(node).equals(node.getTotalResource()))
            .thenComparing(node -> free(node).getVirtualCores()).thenComparing(SchedulerNode::getNodeID))
        .toList();
  }

  private static boolean hasRoom(SchedulerNode node, SchedulerApplicationAttempt app) {
    return Resources.fitsIn(nextAsk(app), Resources.componentwiseMax(free(node), Resources.none()));
  }

  /** The fullest node with room, or else the emptiest. */
  public static SchedulerNode choose(SchedulerApplicationAttempt app) {
    List<SchedulerNode> nodes = nodes(app);
    return nodes.stream().filter(node -> hasRoom(node, app)).findFirst().orElse(nodes.get(nodes.size() - 1));
  }

  /** Passes over an application that does not fit the chosen node. The first such in each leaf keeps its room there. */
  public static boolean passOver(SchedulerApplicationAttempt app, SchedulerNode node) {
    if (hasRoom(node, app)) {
      return false;
    }
    if (leavesThatKeep.add(app.getQueue())) {
      kept.merge(node, nextAsk(app), Resources::add);
    }
    passedOver.add(app);
    return true;
  }

  public static boolean isPassedOver(SchedulerApplicationAttempt app) {
    return passedOver.contains(app);
  }
}
