apiVersion: v1
kind: Pod
metadata:
  name: distgnn-files
spec: {}
