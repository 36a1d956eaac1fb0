# Edit config.yaml and the image name below. Then run: kubectl apply -k manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, bridge.yaml]
images:
  - name: slurm-bridge
    newName: slurm-bridge # the repository to which you pushed the image
    newTag: 0.1.0
configMapGenerator: # The generated name depends on the content, so a change rolls the pods.
  - name: slurm-bridge
    namespace: slurm-bridge-system
    files: [config.yaml]
# These are the optional components that you can add.
components: [] # webhook, monitoring
