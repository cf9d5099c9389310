apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/cluster
patches:
  # Ray refuses a node whose Python differs from the head's, so both run one image.
  - target: {kind: RayCluster}
    patch: |-
      - op: replace
        path: /spec/headGroupSpec/template/spec/containers/0/image
        value: &image distgnn:cuda
      - op: replace
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/image
        value: *image
      - op: replace
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {ephemeral-storage: 20Gi}
          limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/tolerations
        value:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
