import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashSet;
import java.util.Set;

/** The behaviours of Hadoop's that are switched off in this run. src/conformance/causes.rs lists their names. */
public final class Switches {
  private static final Set<String> off = new HashSet<>();
  /** Sparkyard's guarantee and maximum of each queue after this step, in MiB, cores and GPUs. */
  static JsonNode bounds;

  static void set(JsonNode names) {
    off.clear();
    names.forEach(name -> off.add(name.asText()));
  }

  public static boolean isOff(String name) {
    return off.contains(name);
  }
}
