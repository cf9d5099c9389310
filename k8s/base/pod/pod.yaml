# Every pod is a copy of this template, which is itself never sent to the cluster.
# Each copy adds its own limits, which Kubernetes also takes as its requests.
apiVersion: v1
kind: PodTemplate
metadata:
  name: distgnn
  annotations:
    config.kubernetes.io/local-config: "true"
template:
  spec:
    restartPolicy: Never
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      runAsGroup: 1000
      fsGroup: 1000
      # Otherwise each pod's start walks the whole volume.
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile:
        type: RuntimeDefault
    containers:
      - name: distgnn
        image: distgnn:cpu
        env:
          - name: DISTGNN_CACHE
            value: /cache
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
        volumeMounts:
          - name: data
            mountPath: /data
          - name: cache
            mountPath: /cache
    volumes:
      - name: data
        persistentVolumeClaim:
          claimName: distgnn-data
      # Decoded shards are memory-mapped, so they belong on the node's own disk.
      - name: cache
        emptyDir: {}
