# A sweep on Kubernetes with the KubeRay operator. Set the image, then:
#   kubectl create secret generic tiltlab --from-literal=HF_TOKEN=... \
#     --from-literal=RAY_AUTH_MODE=token --from-literal=RAY_AUTH_TOKEN="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/rayjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tiltlab-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tiltlab
spec:
  entrypoint: python -m tiltlab run /opt/tiltlab/examples/cot-paper.yaml --store /results/study.duckdb
  backoffLimit: 3  # a new attempt resumes from the store
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image registry.example.org/tiltlab:latest
          envFrom: &secrets
            - secretRef: {name: tiltlab}
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2  # it publishes the cluster's largest size, which tiltlab plans with
      idleTimeoutSeconds: 120
      envFrom: *secrets
    headGroupSpec:
      rayStartParams: {num-cpus: "2"}  # for training probes
      template:
        spec:
          restartPolicy: Never
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: *image
              envFrom: *secrets
              env:
                - {name: TILTLAB_DATA, value: /results/data}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: tiltlab-results}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 5
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                resources:
                  requests: {cpu: "8", memory: 96Gi}
                  limits: {memory: 96Gi, nvidia.com/gpu: "1"}
