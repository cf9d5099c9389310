# The overlays give the workers their size.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../pod
  - raycluster.yaml
patches:
  - target: {kind: PodTemplate}
    patch: |-
      - op: add
        path: /template/spec/containers/0/resources
        value:
          limits: {cpu: "2", memory: 8Gi}
replacements:
  - source: {kind: PodTemplate, fieldPath: template}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.headGroupSpec.template
          - spec.workerGroupSpecs.0.template
