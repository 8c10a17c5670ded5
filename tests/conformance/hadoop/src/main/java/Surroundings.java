import java.io.InputStream;
import java.lang.reflect.Proxy;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.LocalConfigurationProvider;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.event.Dispatcher;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.event.EventHandler;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.ahs.RMApplicationHistoryWriter;
import org.apache.hadoop.yarn.server.resourcemanager.metrics.NoOpSystemMetricPublisher;
import org.apache.hadoop.yarn.server.resourcemanager.nodelabels.RMNodeLabelsManager;
import org.apache.hadoop.yarn.server.resourcemanager.placement.PlacementManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.ContainerAllocationExpirer;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.constraint.AllocationTagsManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.constraint.MemoryPlacementConstraintManager;
import org.apache.hadoop.yarn.server.resourcemanager.security.NMTokenSecretManagerInRM;
import org.apache.hadoop.yarn.server.resourcemanager.security.RMContainerTokenSecretManager;

/** What the scheduler needs of a ResourceManager, with no threads, ports or state machines. */
final class Surroundings {
  @SuppressWarnings("rawtypes")
  static RMContextImpl context(Configuration conf, Consumer<Event> events) {
    Dispatcher dispatcher = new Dispatcher() {
      public EventHandler<Event> getEventHandler() {
        return events::accept;
      }

      public void register(Class<? extends Enum> type, EventHandler handler) {}
    };
    RMContainerTokenSecretManager containerTokens = new RMContainerTokenSecretManager(conf);
    containerTokens.rollMasterKey();
    NMTokenSecretManagerInRM nodeTokens = new NMTokenSecretManagerInRM(conf);
    nodeTokens.rollMasterKey();
    RMContextImpl context = new RMContextImpl(dispatcher, new ContainerAllocationExpirer(dispatcher),
        null, null, null, null, containerTokens, nodeTokens, null);
    context.setYarnConfiguration(conf);
    context.setConfigurationProvider(new LocalConfigurationProvider() {
      @Override
      public InputStream getConfigurationInputStream(Configuration bootstrap, String name) {
        // The scenario's properties are in `conf` already.
        return new java.io.ByteArrayInputStream("<configuration/>".getBytes());
      }
    });
    RMNodeLabelsManager labels = new RMNodeLabelsManager();
    labels.init(conf);
    context.setNodeLabelManager(labels);
    context.setQueuePlacementManager(new PlacementManager());
    context.setRMApplicationHistoryWriter(new RMApplicationHistoryWriter());
    context.setSystemMetricsPublisher(new NoOpSystemMetricPublisher());
    context.setAllocationTagsManager(new AllocationTagsManager(context));
    context.setPlacementConstraintManager(new MemoryPlacementConstraintManager());
    return context;
  }

  /** The application as Hadoop made it, with the attempt that its state machine would start. */
  static RMApp started(RMApp app, RMContextImpl context, ApplicationAttemptId id, Supplier<Container> master) {
    RMAppAttemptMetrics metrics = new RMAppAttemptMetrics(id, context);
    RMAppAttempt attempt = overlay(RMAppAttempt.class, null, Map.of(
        "getAppAttemptId", () -> id,
        "getMasterContainer", master,
        "getRMAppAttemptMetrics", () -> metrics,
        "getSubmissionContext", app::getApplicationSubmissionContext));
    return overlay(RMApp.class, app, Map.of("getCurrentAppAttempt", () -> attempt, "getRMAppAttempt", () -> attempt));
  }

  private static <T> T overlay(Class<T> type, T base, Map<String, Supplier<?>> answers) {
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (self, method, arguments) -> {
      Supplier<?> answer = answers.get(method.getName());
      return answer != null ? answer.get() : base == null ? null : method.invoke(base, arguments);
    }));
  }
}
