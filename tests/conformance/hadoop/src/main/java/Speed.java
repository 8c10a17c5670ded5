import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.util.StringJoiner;
import org.apache.hadoop.conf.Configuration;

/**
 * Prints Hadoop's grants per second of the scheduling thread's CPU time, one round for each byte
 * of input: first with the requests for executors, then for the heartbeats alone. The argument is
 * speed.json. Submission, the collector and the compiler are not counted.
 */
public final class Speed {
  private static final ObjectMapper JSON = new ObjectMapper();

  public static void main(String[] arguments) throws Exception {
    JsonNode scenario = JSON.readTree(new File(arguments[0]));
    ObjectNode groups = JSON.createObjectNode();
    for (int user = 0; user < scenario.get("users").asInt(); user++) {
      groups.putArray("user" + user).add("users");
    }
    Configuration defaults = Main.defaults(groups);
    while (System.in.read() != -1) {
      try (Cluster cluster = new CapacityCluster(defaults, cluster(scenario))) {
        System.out.println(play(cluster, scenario));
      }
    }
    // Hadoop leaves threads behind.
    System.exit(0);
  }

  /** Sparkyard's defaults, and Hadoop's fastest way to hand out many containers. */
  private static JsonNode cluster(JsonNode scenario) {
    ObjectNode cluster = JSON.createObjectNode();
    int cores = scenario.get("nodeCores").asInt();
    for (int node = 0; node < scenario.get("nodes").asInt(); node++) {
      cluster.withArray("nodes").addArray().add("").addArray().add(4 * cores).add(cores).add(0);
    }
    cluster.putObject("site");
    ObjectNode scheduler = cluster.putObject("scheduler")
        .put("resource-calculator", "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator")
        .put("maximum-am-resource-percent", 0.5)
        .put("node-locality-delay", -1)
        .put("per-node-heartbeat.maximum-container-assignments", -1)
        .put("per-node-heartbeat.maximum-offswitch-assignments", Integer.MAX_VALUE);
    addQueues(scheduler, "root", scenario.get("tree"), 0);
    return cluster;
  }

  private static void addQueues(ObjectNode scheduler, String path, JsonNode tree, int level) {
    if (level == tree.size()) {
      scheduler.put(path + ".user-limit-factor", -1);
      return;
    }
    StringJoiner names = new StringJoiner(",");
    for (int index = 0; index < tree.get(level).asInt(); index++) {
      names.add("q" + index);
      scheduler.put(path + ".q" + index + ".capacity", 100.0 / tree.get(level).asInt());
      addQueues(scheduler, path + ".q" + index, tree, level + 1);
    }
    scheduler.put(path + ".queues", names.toString());
  }

  private static String play(Cluster cluster, JsonNode scenario) throws Exception {
    int apps = scenario.get("apps").asInt();
    int executors = scenario.get("executors").asInt();
    for (int app = 0; app < apps; app++) {
      String queue = "root";
      int rest = app;
      for (JsonNode count : scenario.get("tree")) {
        queue += ".q" + rest % count.asInt();
        rest /= count.asInt();
      }
      ArrayNode step = JSON.createArrayNode().add("user" + rest % scenario.get("users").asInt()).add(queue).add("app").addNull();
      step.addArray().add(4).add(1).add(0);
      step.addArray().add(4).add(1).add(0);
      if (cluster.submit(app, step.add(executors)) == null) {
        throw new IllegalStateException("Hadoop refused " + step);
      }
    }
    System.gc();
    int grants = apps * (executors + 1);
    long heartbeats = nanos(() -> cluster.grant(apps));
    long requests = nanos(cluster::startDrivers);
    heartbeats += nanos(() -> cluster.grant(grants));
    return "[" + grants * 1e9 / (heartbeats + requests) + "," + grants * 1e9 / heartbeats + "]";
  }

  private static long nanos(Runnable work) {
    long start = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
    work.run();
    return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - start;
  }
}
