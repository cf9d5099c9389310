# Turns an overlay's RayCluster into a RayJob with a cluster of that shape. The overlay gives the
# command.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rayjob.yaml
patches:
  - patch: |-
      apiVersion: ray.io/v1
      kind: RayCluster
      metadata:
        name: distgnn
        annotations:
          config.kubernetes.io/local-config: "true"
  # The submitter only relays the log.
  - target: {kind: PodTemplate}
    patch: |-
      - op: add
        path: /template/spec/containers/0/resources
        value:
          limits: {cpu: 500m, memory: 1Gi}
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
  - source: {kind: PodTemplate, fieldPath: template}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate]
