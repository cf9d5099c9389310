apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distgnn-train
spec:
  # A retry runs the same command on a new cluster, which resumes from the last checkpoint.
  backoffLimit: 2
  # A cluster that cannot get all its pods would otherwise hold the rest for ever.
  preRunningDeadlineSeconds: 1800
  shutdownAfterJobFinishes: true
  rayClusterSpec: {}
  submitterPodTemplate: {}
