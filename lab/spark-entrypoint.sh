#!/bin/bash
# Spark starts its pods with the argument `driver` or `executor`, and leaves the rest to the image.
# The pyspark package has no script for that.
set -eu
if [ "$1" = driver ]; then
    exec spark-submit --deploy-mode client \
        --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "${@:2}"
elif [ "$1" = executor ]; then
    options=("-Xmx$SPARK_EXECUTOR_MEMORY" -classpath "$SPARK_HOME/jars/*")
    for name in "${!SPARK_JAVA_OPT_@}"; do options+=("${!name}"); done
    exec java "${options[@]}" org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
        --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
        --executor-id "$SPARK_EXECUTOR_ID" --podName "$SPARK_EXECUTOR_POD_NAME" \
        --hostname "$SPARK_EXECUTOR_POD_IP" --cores "$SPARK_EXECUTOR_CORES" \
        --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
fi
exec "$@"
