import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;
import java.util.StringJoiner;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.Groups;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/**
 * Reads the users' groups from the first line of its input. For each further line, it plays that
 * scenario and prints what Hadoop did. src/conformance/hadoop.rs writes those lines. The argument
 * is the resource types, which Hadoop fixes for the whole JVM.
 */
public final class Main {
  public static void main(String[] arguments) throws Exception {
    ObjectMapper json = new ObjectMapper();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
    Configuration defaults = defaults(json.readTree(input.readLine()));
    defaults.set("yarn.resource-types", arguments[0]);
    ResourceUtils.resetResourceTypes(defaults);
    // Hadoop would parse its files of defaults again for each scenario.
    ((List<?>) FieldUtils.readStaticField(Configuration.class, "defaultResources", true)).clear();
    for (String line; (line = input.readLine()) != null; ) {
      try {
        System.out.println(play(defaults, json.readTree(line)));
      } catch (Exception | LinkageError cause) {
        new IllegalStateException("Hadoop failed on " + line, cause).printStackTrace();
        System.exit(1);
      }
    }
    // Hadoop leaves threads behind.
    System.exit(0);
  }

  private static ArrayNode play(Configuration defaults, JsonNode request) throws Exception {
    JsonNode scenario = request.get("scenario");
    ArrayNode seen = JsonNodeFactory.instance.arrayNode();
    Switches.set(request.get("without"));
    try (Cluster<?> cluster = scenario.hasNonNull("allocations")
        ? new FairCluster(defaults, scenario) : new CapacityCluster(defaults, scenario)) {
      for (JsonNode step : scenario.get("steps")) {
        Switches.bounds = request.path("bounds").path(seen.size());
        seen.add(cluster.step(seen.size(), step));
      }
      if (scenario.get("preempts").asBoolean()) {
        seen.add(cluster.preemptUntilSettled());
      }
    }
    return seen;
  }

  /** Hadoop keeps one group mapping for the whole JVM, so all scenarios share their users. */
  static Configuration defaults(JsonNode groups) {
    StringJoiner mapping = new StringJoiner(";");
    groups.fields().forEachRemaining(user -> {
      StringJoiner names = new StringJoiner(",");
      user.getValue().forEach(group -> names.add(group.asText()));
      mapping.add(user.getKey() + "=" + names);
    });
    Configuration all = new org.apache.hadoop.yarn.conf.YarnConfiguration();
    all.set("hadoop.user.group.static.mapping.overrides", mapping.toString());
    Groups.getUserToGroupsMappingService(all);
    UserGroupInformation.setConfiguration(all);
    // Hadoop copies and searches its configuration many times, so only the schedulers' part is kept.
    Configuration defaults = new Configuration(false);
    all.getValByRegex("^(yarn\\.(scheduler|acl|admin|cluster|resourcemanager\\.(am|monitor))|hadoop\\.user)").forEach(defaults::set);
    return defaults;
  }
}
