# A campaign on KubeRay. Set the image and the bucket, and put the bucket's credentials in the secret `mgce-ray`.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: mgce-campaign}
spec:
  entrypoint: mgce run pursuit --out s3://my-bucket/runs/pursuit
  backoffLimit: 3   # a retry resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}   # the driver runs here, so keep it off preemptible nodes
      template:
        spec:
          containers:
            - name: head
              image: &image mgce-ray:latest
              envFrom: &secrets [{secretRef: {name: mgce-ray}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 1
        maxReplicas: 100
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                resources: {limits: {cpu: "16", memory: 32Gi}}
      - groupName: gpu
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                resources: {limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}}
