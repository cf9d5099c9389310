apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster
components:
  - ../../base/train
patches:
  - target: {kind: RayJob}
    patch: |-
      - op: add
        path: /spec/entrypoint
        value: >-
          distgnn train /data/store --out /data/run
          --address auto --workers 2 --threads 6 --device cuda --wait 600
