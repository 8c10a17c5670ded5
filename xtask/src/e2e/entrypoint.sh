#!/bin/bash
# Starts a driver or an executor from what Spark puts in its pod. The pyspark package has no entrypoint.
set -eu

case $1 in
driver)
  exec "$SPARK_HOME/bin/spark-submit" --deploy-mode client \
    --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "${@:2}"
  ;;
executor)
  options=()
  for name in "${!SPARK_JAVA_OPT_@}"; do
    options[${name##*_}]=${!name}
  done
  exec "$JAVA_HOME/bin/java" "${options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" \
    -cp "$SPARK_CONF_DIR:$SPARK_HOME/jars/*" \
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --driver-url "$SPARK_DRIVER_URL" --app-id "$SPARK_APPLICATION_ID" \
    --executor-id "$SPARK_EXECUTOR_ID" --cores "$SPARK_EXECUTOR_CORES" \
    --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" \
    --hostname "$SPARK_EXECUTOR_POD_IP" --podName "$SPARK_EXECUTOR_POD_NAME"
  ;;
*)
  echo "the first argument is $1; pass driver or executor" >&2
  exit 2
  ;;
esac
