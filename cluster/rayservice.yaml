# Models on KubeRay. Set the image and the models. The secret `mgce-ray` holds MGCE_TOKEN and the bucket's credentials.
apiVersion: ray.io/v1
kind: RayService
metadata: {name: mgce-models}
spec:
  serveConfigV2: |
    applications:
      - name: mgce
        import_path: mgce_ray.serving.deployment:application
        args:
          models: {pursuit: "s3://my-bucket/runs/pursuit"}
          max_replicas: 8
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}   # replicas go to the workers
      template:
        spec:
          containers:
            - name: head
              image: &image mgce-ray:latest
              envFrom: &secrets [{secretRef: {name: mgce-ray}}]
              env: &fast
                - {name: RAY_SERVE_THROUGHPUT_OPTIMIZED, value: "1"}
                - {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"}
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 1
        maxReplicas: 10
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                env: *fast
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
                env: *fast
                resources: {limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}}
