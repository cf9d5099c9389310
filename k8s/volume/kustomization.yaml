# The volume is a step of its own, so that deleting any other step keeps the data.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - claim.yaml
