# Dask's operator, from the dask-kubernetes package. A real cluster would use Dask's Helm chart.
apiVersion: v1
kind: Pod
metadata:
  name: operator
spec:
  nodeName: h1
  containers:
    - name: main
      image: localhost/dask:lab
      command: [sh, -c, "exec kopf run -m dask_kubernetes.operator.controller --standalone -A"]
