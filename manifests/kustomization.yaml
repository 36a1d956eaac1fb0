# Edit config.yaml and the image's name, then: kubectl apply -k manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, bridge.yaml]
images:
  - name: slurm-bridge
    newName: slurm-bridge # where you pushed it
    newTag: 0.1.0
configMapGenerator: # its name changes with its content, which rolls the pods
  - name: slurm-bridge
    namespace: slurm-bridge-system
    files: [config.yaml]
components: [] # webhook, monitoring
