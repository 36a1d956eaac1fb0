apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [webhook.yaml]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: slurm-bridge, namespace: slurm-bridge-system}
      spec:
        template:
          spec:
            containers:
              - name: bridge
                env:
                  - {name: SLURM_BRIDGE_WEBHOOK_ADDRESS, value: ":9443"}
                  - {name: SLURM_BRIDGE_WEBHOOK_NAME, value: slurm-bridge-webhook}
                lifecycle:
                  preStop:
                    sleep: {seconds: 3}
