# Submits Spark's own example in cluster mode. The driver and each executor get a Slurm job.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spark
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spark
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: spark}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: submit
spec:
  backoffLimit: 0
  template:
    spec:
      schedulerName: slurm-bridge
      serviceAccountName: spark
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/spark:lab
          command:
            - spark-submit
            - --master=k8s://https://kubernetes.default.svc
            - --deploy-mode=cluster
            - --conf=spark.kubernetes.scheduler.name=slurm-bridge
            - --conf=spark.kubernetes.namespace=$(NAMESPACE)
            - --conf=spark.kubernetes.container.image=localhost/spark:lab
            - --conf=spark.kubernetes.authenticate.driver.serviceAccountName=spark
            - --conf=spark.kubernetes.driver.pod.name=pi-driver
            - --conf=spark.kubernetes.executor.podNamePrefix=pi
            - --conf=spark.executor.instances=2
            - --conf=spark.driver.memory=512m
            - --conf=spark.executor.memory=512m
            - local:///usr/local/lib/python3.11/dist-packages/pyspark/examples/src/main/python/pi.py
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          resources:
            requests: {cpu: "1", memory: 512Mi}
