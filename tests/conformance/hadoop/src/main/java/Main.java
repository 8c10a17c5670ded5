import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.StringJoiner;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.Groups;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.util.YarnVersionInfo;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/**
 * Adds to a file of scenarios what Hadoop did in each. Arguments: the file, and the resource types
 * of the scenarios to run, since Hadoop fixes those for the whole JVM.
 */
public final class Main {
  public static void main(String[] arguments) throws Exception {
    ObjectMapper json = new ObjectMapper();
    List<String> lines = Files.readAllLines(Path.of(arguments[0]));
    ObjectNode header = (ObjectNode) json.readTree(lines.get(0));
    Configuration defaults = defaults(header.get("groups"));
    defaults.set("yarn.resource-types", arguments[1]);
    ResourceUtils.resetResourceTypes(defaults);
    try (PrintWriter out = new PrintWriter(arguments[0], "UTF-8")) {
      out.println(header.put("hadoop", YarnVersionInfo.getVersion()));
      for (String line : lines.subList(1, lines.size())) {
        ObjectNode scenario = (ObjectNode) json.readTree(line);
        if (!scenario.get("site").path("resource-types").asText().equals(arguments[1])) {
          out.println(line);
          continue;
        }
        try (Cluster cluster = new Cluster(defaults, scenario)) {
          ArrayNode seen = scenario.putArray("seen");
          int index = 0;
          for (JsonNode step : scenario.get("steps")) {
            seen.add(cluster.step(index++, step));
          }
        } catch (Exception cause) {
          throw new IllegalStateException("Hadoop failed on " + line, cause);
        }
        out.println(scenario);
      }
    }
    // Hadoop leaves threads behind.
    System.exit(0);
  }

  /** Hadoop keeps one group mapping for the whole JVM, so all scenarios share their users. */
  static Configuration defaults(JsonNode groups) {
    StringJoiner mapping = new StringJoiner(";");
    groups.fields().forEachRemaining(user -> {
      StringJoiner names = new StringJoiner(",");
      user.getValue().forEach(group -> names.add(group.asText()));
      mapping.add(user.getKey() + "=" + names);
    });
    Configuration defaults = new org.apache.hadoop.yarn.conf.YarnConfiguration();
    defaults.set("hadoop.user.group.static.mapping.overrides", mapping.toString());
    Groups.getUserToGroupsMappingService(defaults);
    UserGroupInformation.setConfiguration(defaults);
    return defaults;
  }
}
