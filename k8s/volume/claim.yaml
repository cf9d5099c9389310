apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: distgnn-data
spec:
  # Most default classes cannot be shared between nodes. Name one that can:
  # storageClassName: nfs
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
