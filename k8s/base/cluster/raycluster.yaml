apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: distgnn
spec:
  rayVersion: 2.61.0
  # KubeRay draws a token, and keeps it in a Secret with the cluster's name.
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      # The head runs the driver, and no worker.
      num-cpus: "0"
    template: {}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams:
        # Ray would claim 30% of the pod's memory, beside the half that holds the graph.
        object-store-memory: "2000000000"
      template: {}
