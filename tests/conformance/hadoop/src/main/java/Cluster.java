import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.net.NodeBase;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.YarnAuthorizationProvider;
import org.apache.hadoop.yarn.server.resourcemanager.RMAppManager;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeImpl;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.*;
import org.apache.hadoop.yarn.server.security.ApplicationACLsManager;

/** Hadoop's own RMAppManager and CapacityScheduler, driven a step at a time. */
final class Cluster implements AutoCloseable {
  private static final String GPU = "yarn.io/gpu";

  private static final class App {
    ApplicationAttemptId attempt;
    Resource executor;
    int executors;
    Container master;
    int reported;
  }

  /** Opens the entrance that places a submission and checks its ACLs. */
  private final class Manager extends RMAppManager {
    Manager(Configuration conf) {
      super(context, scheduler, null, new ApplicationACLsManager(conf), conf);
    }

    void submit(ApplicationSubmissionContext submission, String user) throws YarnException {
      submitApplication(submission, 0, UserGroupInformation.createRemoteUser(user));
    }
  }

  private final CapacityScheduler scheduler = new CapacityScheduler();
  private final RMContextImpl context;
  private final Manager manager;
  private final List<RMNodeImpl> nodes = new ArrayList<>();
  private final Map<Integer, App> apps = new TreeMap<>();
  private final Evidence evidence = new Evidence();
  private boolean rejected;

  Cluster(Configuration defaults, JsonNode scenario) throws Exception {
    Configuration conf = new Configuration(defaults);
    scenario.get("site").fields().forEachRemaining(key -> conf.set("yarn." + key.getKey(), key.getValue().asText()));
    scenario.get("scheduler").fields()
        .forEachRemaining(key -> conf.set("yarn.scheduler.capacity." + key.getKey(), key.getValue().asText()));
    DefaultMetricsSystem.setMiniClusterMode(true);
    context = Surroundings.context(conf, event -> rejected |= event.getType() == RMAppEventType.APP_REJECTED);
    context.setScheduler(scheduler);
    scheduler.setConf(conf);
    scheduler.setRMContext(context);
    scheduler.init(conf);
    manager = new Manager(conf);
    for (int port = 1; port <= scenario.path("nodes").asInt(1); port++) {
      RMNodeImpl node = new RMNodeImpl(NodeId.newInstance("127.0.0.1", port), context, "127.0.0.1", port, 2,
          new NodeBase("127.0.0.1", "/rack"), resource(scenario.get("cluster")), "0") {
        @Override
        public NodeState getState() {
          return NodeState.RUNNING;
        }
      };
      nodes.add(node);
      context.getRMNodes().put(node.getNodeID(), node);
      scheduler.handle(new NodeAddedSchedulerEvent(node));
    }
  }

  /** Returns what src/conformance/scenario.rs describes as `Seen`. */
  ArrayNode step(int index, JsonNode step) throws Exception {
    ArrayNode seen = JsonNodeFactory.instance.arrayNode();
    if (step.isInt()) {
      finish(step.asInt());
      seen.addNull();
    } else {
      seen.add(submit(index, step));
    }
    do {
      while (allocate()) {}
    } while (startDrivers());
    ArrayNode counts = seen.addArray();
    apps.forEach((number, app) -> {
      int count = scheduler.getApplicationAttempt(app.attempt).getLiveContainers().size();
      if (count != app.reported) {
        counts.addArray().add(number).add(app.reported = count);
      }
    });
    seen.add(evidence.take());
    if (apps.containsKey(index)) {
      Resource guarantee = scheduler.getApplicationAttempt(apps.get(index).attempt).getCSLeafQueue().getEffectiveCapacity("");
      seen.addArray().add(guarantee.getMemorySize()).add(guarantee.getVirtualCores());
    }
    return seen;
  }

  private static Resource resource(JsonNode size) {
    Resource resource = Resource.newInstance(size.get(0).asLong() * 1024, size.get(1).asInt());
    if (size.get(2).asInt() > 0) {
      resource.setResourceValue(GPU, size.get(2).asInt());
    }
    return resource;
  }

  /** A step is [user, queue, name, priority, driver, executor, executors]. */
  String submit(int index, JsonNode step) throws InterruptedException {
    // Hadoop orders held applications by their start in milliseconds, and ties at random.
    Thread.sleep(1);
    ApplicationId id = ApplicationId.newInstance(1, index + 1);
    String user = step.get(0).asText();
    Resource driver = resource(step.get(4));
    ApplicationSubmissionContext submission = ApplicationSubmissionContext.newInstance(
        id, step.get(2).asText(), step.get(1).asText("default"),
        step.get(3).isNull() ? null : Priority.newInstance(step.get(3).asInt()),
        ContainerLaunchContext.newInstance(Map.of(), Map.of(), List.of(), Map.of(), null, Map.of()),
        false, true, 1, driver);
    try {
      manager.submit(submission, user);
    } catch (YarnException refusal) {
      return null;
    }
    RMApp submitted = context.getRMApps().get(id);
    rejected = false;
    scheduler.handle(new AppAddedSchedulerEvent(
        user, submission, false, submitted.getApplicationPriority(), submitted.getApplicationPlacementContext()));
    if (rejected) {
      return null;
    }
    App app = new App();
    app.attempt = ApplicationAttemptId.newInstance(id, 1);
    app.executor = resource(step.get(5));
    app.executors = step.get(6).asInt();
    apps.put(index, app);
    context.getRMApps().put(id, Surroundings.started(submitted, context, app.attempt, () -> app.master));
    context.getNMTokenSecretManager().registerApplicationAttempt(app.attempt);
    scheduler.handle(new AppAttemptAddedSchedulerEvent(app.attempt, false));
    ask(app, 0, driver, 1);
    return scheduler.getApplicationAttempt(app.attempt).getCSLeafQueue().getQueuePath();
  }

  private void finish(int index) {
    App app = apps.remove(index);
    if (app != null) {
      scheduler.handle(new AppAttemptRemovedSchedulerEvent(app.attempt, RMAppAttemptState.FINISHED, false));
      scheduler.handle(new AppRemovedSchedulerEvent(app.attempt.getApplicationId(), RMAppState.FINISHED));
    }
  }

  private void ask(App app, int priority, Resource size, int count) {
    List<ResourceRequest> requests = new ArrayList<>();
    requests.add(ResourceRequest.newInstance(Priority.newInstance(priority), ResourceRequest.ANY, size, count));
    scheduler.allocate(app.attempt, requests, null, List.of(), null, null, new ContainerUpdates());
  }

  /**
   * Heartbeats until nothing more fits, and says whether anything did. Hadoop looks at its
   * ApplicationMaster limits only on events, such as a node that joins; this stands in for one.
   */
  private boolean allocate() {
    Resource size = scheduler.getClusterResource();
    scheduler.getRootQueue().updateClusterResource(size, new ResourceLimits(size));
    int start = containers();
    for (int before = -1; before != containers(); ) {
      before = containers();
      evidence.look(scheduler, apps.values().stream().map(app -> scheduler.getApplicationAttempt(app.attempt)).toList());
      nodes.forEach(node -> scheduler.handle(new NodeUpdateSchedulerEvent(node)));
    }
    return containers() != start;
  }

  /** Sends one heartbeat from each node in turn, and none more once there are this many containers. */
  void grant(int wanted) {
    for (RMNodeImpl node : nodes) {
      if (containers() < wanted) {
        scheduler.handle(new NodeUpdateSchedulerEvent(node));
      }
    }
    if (containers() != wanted) {
      throw new IllegalStateException("Hadoop granted " + containers() + " containers of " + wanted);
    }
  }

  private int containers() {
    return scheduler.getRootQueueMetrics().getAllocatedContainers();
  }

  /** Drivers that have a container ask for their executors. */
  boolean startDrivers() {
    boolean any = false;
    for (App app : apps.values()) {
      var live = scheduler.getApplicationAttempt(app.attempt).getLiveContainers();
      if (app.master == null && !live.isEmpty()) {
        app.master = live.iterator().next().getContainer();
        ask(app, 1, app.executor, app.executors);
        any = true;
      }
    }
    return any;
  }

  @Override
  public void close() {
    scheduler.stop();
    QueueMetrics.clearQueueMetrics();
    DefaultMetricsSystem.shutdown();
    YarnAuthorizationProvider.destroy();
  }
}
