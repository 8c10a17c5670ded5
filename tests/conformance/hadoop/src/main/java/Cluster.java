import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.util.*;
import org.apache.hadoop.conf.Configurable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.net.NodeBase;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.YarnAuthorizationProvider;
import org.apache.hadoop.yarn.server.resourcemanager.RMAppManager;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeImpl;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.*;
import org.apache.hadoop.yarn.server.security.ApplicationACLsManager;

/** Hadoop's own RMAppManager and one of its schedulers, driven a step at a time. */
abstract class Cluster<S extends AbstractYarnScheduler<?, ?>> implements AutoCloseable {
  private static final String GPU = "yarn.io/gpu";
  /** Preemption has settled when this many rounds in a row bring no new state. Some kill for ever. */
  private static final int QUIET_ROUNDS = 6;

  private static final class App {
    ApplicationAttemptId attempt;
    String label;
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

  final S scheduler;
  final RMContextImpl context;
  /** What Hadoop has sent to its other parts. */
  final List<Event<?>> events = new ArrayList<>();
  /** The virtual clock, in milliseconds. */
  long now = 1;
  private final Manager manager;
  private final List<RMNodeImpl> nodes = new ArrayList<>();
  private final Map<Integer, App> apps = new TreeMap<>();

  Cluster(S scheduler, Configuration conf, JsonNode scenario) throws Exception {
    this.scheduler = scheduler;
    scenario.get("site").fields().forEachRemaining(key -> conf.set("yarn." + key.getKey(), key.getValue().asText()));
    DefaultMetricsSystem.setMiniClusterMode(true);
    context = Surroundings.context(conf, events::add);
    context.setScheduler(scheduler);
    for (JsonNode entry : scenario.get("nodes")) {
      NodeId id = NodeId.newInstance("127.0.0.1", nodes.size() + 1);
      String label = entry.get(0).asText();
      if (!label.isEmpty()) {
        context.getNodeLabelManager().addToCluserNodeLabels(List.of(NodeLabel.newInstance(label, true)));
        context.getNodeLabelManager().addLabelsToNode(Map.of(id, Set.of(label)));
      }
      nodes.add(new RMNodeImpl(id, context, id.getHost(), id.getPort(), 2,
          new NodeBase(id.getHost(), "/rack"), resource(entry.get(1)), "0") {
        @Override
        public NodeState getState() {
          return NodeState.RUNNING;
        }
      });
    }
    scheduler.setRMContext(context);
    scheduler.setClock(() -> now);
    if (scheduler instanceof Configurable configurable) {
      configurable.setConf(conf);
    }
    scheduler.init(conf);
    manager = new Manager(conf);
    for (RMNodeImpl node : nodes) {
      context.getRMNodes().put(node.getNodeID(), node);
      scheduler.handle(new NodeAddedSchedulerEvent(node));
    }
  }

  /** Has the scheduler work out again what it does not keep current by itself. */
  abstract void refresh() throws Exception;

  abstract String path(SchedulerApplicationAttempt attempt);

  /** One round of preemption, with its kills. */
  abstract void preempt() throws Exception;

  void heartbeat(RMNodeImpl node) {
    scheduler.handle(new NodeUpdateSchedulerEvent(node));
  }

  void add(AppAddedSchedulerEvent event) {
    scheduler.handle(event);
  }

  void remove(SchedulerApplicationAttempt attempt) {
    ApplicationAttemptId id = attempt.getApplicationAttemptId();
    scheduler.handle(new AppAttemptRemovedSchedulerEvent(id, RMAppAttemptState.FINISHED, false));
    scheduler.handle(new AppRemovedSchedulerEvent(id.getApplicationId(), RMAppState.FINISHED));
  }

  /** The applications that have not ended, the oldest first. */
  <A> List<A> attempts(Class<A> type) {
    return apps.values().stream().map(this::attempt).filter(Objects::nonNull).map(type::cast).toList();
  }

  private SchedulerApplicationAttempt attempt(App app) {
    return scheduler.getApplicationAttempt(app.attempt);
  }

  /** Returns what src/conformance/scenario.rs describes as `Seen`. */
  ArrayNode step(int index, JsonNode step) throws Exception {
    now++;
    String place = null;
    if (step.isInt()) {
      finish(step.asInt());
    } else {
      place = submit(index, step);
    }
    settle();
    return seen(place);
  }

  /** Lets time pass, a minute for each round. A job ends with its driver. */
  ArrayNode preemptUntilSettled() throws Exception {
    Set<List<Integer>> states = new HashSet<>();
    Map<Integer, App> before = new TreeMap<>(apps);
    for (int quiet = 0; quiet < QUIET_ROUNDS; quiet = states.add(counts()) ? 0 : quiet + 1) {
      now += 60_000;
      preempt();
      new TreeMap<>(apps).forEach((number, app) -> {
        if (app.master != null && attempt(app).getRMContainer(app.master.getId()) == null) {
          finish(number);
        }
      });
      settle();
    }
    ArrayNode seen = seen(null);
    before.keySet().stream().filter(number -> !apps.containsKey(number))
        .forEach(number -> ((ArrayNode) seen.get(1)).addArray().add(number).add(0));
    return seen;
  }

  private ArrayNode seen(String place) {
    ArrayNode seen = JsonNodeFactory.instance.arrayNode().add(place);
    ArrayNode counts = seen.addArray();
    apps.forEach((number, app) -> {
      int count = attempt(app).getLiveContainers().size();
      if (count != app.reported) {
        counts.addArray().add(number).add(app.reported = count);
      }
    });
    return seen;
  }

  static Resource resource(JsonNode size) {
    Resource resource = Resource.newInstance(size.get(0).asLong() * 1024, size.get(1).asInt());
    if (size.get(2).asInt() > 0) {
      resource.setResourceValue(GPU, size.get(2).asInt());
    }
    return resource;
  }

  /** A step is [user, queue, name, priority, driver, executor, executors, label]. Returns QUEUE or QUEUE@LABEL. */
  String submit(int index, JsonNode step) throws Exception {
    ApplicationId id = ApplicationId.newInstance(1, index + 1);
    String user = step.get(0).asText();
    Resource driver = resource(step.get(4));
    ApplicationSubmissionContext submission = ApplicationSubmissionContext.newInstance(
        id, step.get(2).asText(), step.get(1).asText("default"),
        step.get(3).isNull() ? null : Priority.newInstance(step.get(3).asInt()),
        ContainerLaunchContext.newInstance(Map.of(), Map.of(), List.of(), Map.of(), null, Map.of()),
        false, true, 1, driver);
    submission.setNodeLabelExpression(step.path(7).textValue());
    try {
      manager.submit(submission, user);
    } catch (YarnException refusal) {
      return null;
    }
    RMApp submitted = context.getRMApps().get(id);
    add(new AppAddedSchedulerEvent(
        user, submission, false, submitted.getApplicationPriority(), submitted.getApplicationPlacementContext()));
    if (!scheduler.getSchedulerApplications().containsKey(id)) {
      return null;
    }
    App app = new App();
    app.attempt = ApplicationAttemptId.newInstance(id, 1);
    app.label = label(id);
    app.executor = resource(step.get(5));
    app.executors = step.get(6).asInt();
    apps.put(index, app);
    context.getRMApps().put(id, Surroundings.started(submitted, context, app.attempt, () -> app.master));
    context.getNMTokenSecretManager().registerApplicationAttempt(app.attempt);
    scheduler.handle(new AppAttemptAddedSchedulerEvent(app.attempt, false));
    ask(app, 0, driver, 1);
    return path(attempt(app)) + (app.label.isEmpty() ? "" : "@" + app.label);
  }

  /** The partition that Hadoop has chosen for an application's master. Its executors ask for the same. */
  String label(ApplicationId id) {
    return Objects.toString(context.getRMApps().get(id).getAMResourceRequests().get(0).getNodeLabelExpression(), "");
  }

  private void finish(int index) {
    App app = apps.remove(index);
    if (app != null) {
      remove(attempt(app));
    }
  }

  private void ask(App app, int priority, Resource size, int count) {
    List<ResourceRequest> requests = new ArrayList<>();
    requests.add(ResourceRequest.newInstance(Priority.newInstance(priority), ResourceRequest.ANY, size, count, true, app.label));
    scheduler.allocate(app.attempt, requests, null, List.of(), null, null, new ContainerUpdates());
  }

  private void settle() throws Exception {
    do {
      while (allocate()) {}
    } while (startDrivers());
  }

  /** Sends heartbeats from each node in turn until nothing more fits, and says whether anything did. */
  private boolean allocate() throws Exception {
    refresh();
    NodeChoice.startOver(scheduler.getNodeTracker().getAllNodes());
    List<Integer> start = counts();
    for (List<Integer> before = null; !counts().equals(before); ) {
      before = counts();
      nodes.forEach(this::heartbeat);
    }
    return !counts().equals(start);
  }

  private List<Integer> counts() {
    List<Integer> counts = new ArrayList<>();
    apps.values().forEach(app -> counts.add(attempt(app).getLiveContainersMap().size()));
    return counts;
  }

  /** Sends one heartbeat from each node in turn, and none more once there are this many containers. */
  void grant(int wanted) {
    QueueMetrics metrics = scheduler.getRootQueueMetrics();
    for (RMNodeImpl node : nodes) {
      if (metrics.getAllocatedContainers() < wanted) {
        scheduler.handle(new NodeUpdateSchedulerEvent(node));
      }
    }
    if (metrics.getAllocatedContainers() != wanted) {
      throw new IllegalStateException("Hadoop granted " + metrics.getAllocatedContainers() + " containers of " + wanted);
    }
  }

  /** Drivers that have a container ask for their executors. Hadoop asks again for one that it kills. */
  boolean startDrivers() {
    boolean any = false;
    for (App app : apps.values()) {
      if (app.master == null && !attempt(app).getLiveContainersMap().isEmpty()) {
        RMContainerImpl master = (RMContainerImpl) attempt(app).getLiveContainers().iterator().next();
        master.setAMContainer(true);
        app.master = master.getContainer();
        ask(app, 1, app.executor, app.executors);
        any = true;
      }
    }
    return any;
  }

  @Override
  public void close() throws Exception {
    scheduler.stop();
    QueueMetrics.clearQueueMetrics();
    DefaultMetricsSystem.shutdown();
    YarnAuthorizationProvider.destroy();
  }
}
