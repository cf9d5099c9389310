apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base/pod
  - job.yaml
patches:
  - target: {kind: PodTemplate}
    patch: |-
      - op: add
        path: /template/spec/containers/0/command
        value: [distgnn, partition, /data/graph, --out, /data/store]
      - op: add
        path: /template/spec/containers/0/resources
        value:
          limits: {cpu: "4", memory: 16Gi}
replacements:
  - source: {kind: PodTemplate, fieldPath: template}
    targets:
      - select: {kind: Job}
        fieldPaths: [spec.template]
