# An idle pod, through which `kubectl cp` reaches the volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base/pod
  - pod.yaml
patches:
  - target: {kind: PodTemplate}
    patch: |-
      - op: add
        path: /template/spec/containers/0/command
        value: [sleep, infinity]
      - op: add
        path: /template/spec/containers/0/resources
        value:
          limits: {cpu: 500m, memory: 1Gi}
      - op: add
        path: /template/spec/terminationGracePeriodSeconds
        value: 1
replacements:
  - source: {kind: PodTemplate, fieldPath: template.spec}
    targets:
      - select: {kind: Pod, name: distgnn-files}
        fieldPaths: [spec]
