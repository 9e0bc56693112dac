# A cluster of EC2 machines, with spot workers: `ray up cluster/vm.yaml`, then `ray dashboard cluster/vm.yaml`.
# Set the image. The nodes' instance profile needs access to your bucket.
cluster_name: mgce-ray
max_workers: 104
idle_timeout_minutes: 2
provider: {type: aws, region: us-east-1, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
docker:
  image: mgce-ray:latest
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config: {InstanceType: m6i.xlarge}
  cpu:
    min_workers: 1
    max_workers: 100
    resources: {}
    node_config: {InstanceType: c6i.4xlarge, InstanceMarketOptions: {MarketType: spot}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config: {InstanceType: g5.2xlarge}
# Every node needs the token that `ray get-auth-token --generate` made on your machine.
file_mounts: {"~/.ray/auth_token": "~/.ray/auth_token"}
setup_commands: []
head_setup_commands: [pip install --user boto3]
