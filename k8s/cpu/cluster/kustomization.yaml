apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/cluster
patches:
  - target: {kind: RayCluster}
    patch: |-
      - op: replace
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {ephemeral-storage: 20Gi}
          limits: {cpu: "4", memory: 16Gi}
