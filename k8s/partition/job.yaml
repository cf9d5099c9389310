apiVersion: batch/v1
kind: Job
metadata:
  name: distgnn-partition
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
      # An eviction is not the job's fault.
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      # Status 2 is a mistake in the input or options, which a retry would repeat.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template: {}
