import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Queue;
import java.util.Timer;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeImpl;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplicationAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerUtils;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FSAppAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;

/** A cluster with the FairScheduler. */
final class FairCluster extends Cluster<FairScheduler> {
  FairCluster(Configuration defaults, JsonNode scenario) throws Exception {
    this(defaults, scenario, Files.createTempFile("fair-scheduler", ".xml"));
  }

  private FairCluster(Configuration defaults, JsonNode scenario, Path file) throws Exception {
    super(new FairScheduler(), configuration(defaults, scenario, file), scenario);
    Files.delete(file);
    FairModels.startOver(this);
  }

  private static Configuration configuration(Configuration defaults, JsonNode scenario, Path file) throws IOException {
    Configuration conf = new Configuration(defaults);
    conf.set("yarn.scheduler.fair.allocation.file", Files.writeString(file, scenario.get("allocations").asText()).toString());
    return conf;
  }

  @Override
  String path(SchedulerApplicationAttempt attempt) {
    return attempt.getQueueName();
  }

  /** What Hadoop's update thread does twice a second. */
  @Override
  void refresh() throws Exception {
    scheduler.update();
    FairModels.activate();
  }

  @Override
  void heartbeat(RMNodeImpl node) {
    FairModels.blocked.clear();
    super.heartbeat(node);
  }

  /** What Hadoop's preemption thread and its timer do, for the applications that an update finds starved. */
  @Override
  void preempt() throws Exception {
    Queue<?> starved = (Queue<?>) field(field(scheduler.getContext(), "starvedApps"), "appsToProcess");
    starved.clear();
    scheduler.update();
    while (starved.poll() instanceof FSAppAttempt app) {
      FairModels.beneficiary = app;
      for (Object found : (List<?>) FairModels.call(field(scheduler, "preemptionThread"), "identifyContainersToPreempt", app)) {
        RMContainer victim = (RMContainer) found;
        scheduler.completedContainer(victim,
            SchedulerUtils.createPreemptedContainerStatus(victim.getContainerId(), ""), RMContainerEventType.KILL);
      }
    }
  }

  @Override
  public void close() throws Exception {
    Object thread = field(scheduler, "preemptionThread");
    if (thread != null) {
      ((Timer) field(thread, "preemptionTimer")).cancel();
    }
    super.close();
  }

  private static Object field(Object owner, String name) throws IllegalAccessException {
    return FieldUtils.readField(owner, name, true);
  }
}
