import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.LongStream;
import org.apache.spark.ExecutorLostFailure;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageCompleted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import scala.Tuple2;

/**
 * Adds the squares of 1 to N across a shuffle. Usage: SumOfSquares N FOLDER
 *
 * <p>A task after the shuffle leaves a file with its pod's name in FOLDER, and goes on once there is
 * one named "go". The driver starts no task while there is one named "idle". So the test decides
 * when a job needs executors and how long it runs, on a machine of any speed.
 */
public final class SumOfSquares {
  private static final int PARTITIONS = 8;

  public static void main(String[] args) throws Exception {
    long last = Long.parseLong(args[0]);
    String folder = args[1];
    AtomicInteger lostTasks = new AtomicInteger();
    AtomicInteger failedStages = new AtomicInteger();
    long sum;
    try (JavaSparkContext spark = new JavaSparkContext(new SparkConf())) {
      spark.sc().addSparkListener(new SparkListener() {
        @Override
        public void onTaskEnd(SparkListenerTaskEnd end) {
          if (end.reason() instanceof ExecutorLostFailure) {
            lostTasks.incrementAndGet();
          }
        }

        @Override
        public void onStageCompleted(SparkListenerStageCompleted stage) {
          if (stage.stageInfo().failureReason().isDefined()) {
            failedStages.incrementAndGet();
          }
        }
      });
      while (Files.exists(Path.of(folder, "idle"))) {
        Thread.sleep(100);
      }
      sum = spark.parallelize(LongStream.rangeClosed(1, last).boxed().toList(), PARTITIONS)
          .mapToPair(n -> new Tuple2<>(n % PARTITIONS, n * n))
          .reduceByKey(Long::sum, PARTITIONS)
          .map(part -> {
            hold(Path.of(folder));
            return part._2();
          })
          .reduce(Long::sum);
    }
    System.out.println("RESULT sum=" + sum);
    System.out.println("RESULT lostTasks=" + lostTasks);
    System.out.println("RESULT failedStages=" + failedStages);
  }

  private static void hold(Path folder) throws Exception {
    Files.writeString(folder.resolve(System.getenv("SPARK_EXECUTOR_POD_NAME")), "");
    while (!Files.exists(folder.resolve("go"))) {
      Thread.sleep(100);
    }
  }
}
