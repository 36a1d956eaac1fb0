# One GPU with at least 80 GiB if one is free, or else two of one model.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-or-two
spec:
  spec:
    devices:
      requests:
        - name: gpus
          firstAvailable:
            - name: large
              deviceClassName: gpu.nvidia.com
              selectors:
                - cel:
                    expression: device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('80Gi')) >= 0
            - name: two
              deviceClassName: gpu.nvidia.com
              count: 2
      constraints:
        - matchAttribute: gpu.nvidia.com/productName
---
apiVersion: v1
kind: Pod
metadata:
  name: selectors
spec:
  schedulerName: slurm-bridge
  restartPolicy: Never
  resourceClaims:
    - {name: gpus, resourceClaimTemplateName: large-or-two}
  containers:
    - name: main
      image: busybox:stable
      command: [sleep, "30"]
      resources:
        claims: [{name: gpus}]
