# This file defines an AWS cluster for nlichain: a small on-demand head, and spot GPU workers that scale from zero.
# First create the stack in examples/aws-stack.yaml, and put its security group's id below. docs/cluster.md has the steps.
cluster_name: nlichain
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # `ray down` terminates nodes; a stopped one would keep its disk

auth:
  ssh_user: ubuntu

docker:  # Ray's version here must be the one in constraints.txt
  container_name: nlichain
  head_image: rayproject/ray:2.61.0-py311-cpu
  worker_image: rayproject/ray:2.61.0-py311-gpu
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the head runs the driver, and never trains
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      # Every node type must name a security group. Otherwise Ray creates one that opens SSH to all addresses.
      SecurityGroupIds: &groups [sg-REPLACE-ME]
      IamInstanceProfile: {Name: nlichain-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *groups
      IamInstanceProfile: {Name: nlichain-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disks

# Only the source is copied, so that no data in the checkout is uploaded. Run `ray up` in the checkout's root.
file_mounts:
  ~/nlichain/api: ./api
  ~/nlichain/search: ./search
  ~/nlichain/trainables: ./trainables
  ~/nlichain/ensembling: ./ensembling
  ~/nlichain/pyproject.toml: ./pyproject.toml
  ~/nlichain/hatch_build.py: ./hatch_build.py
  ~/nlichain/constraints.txt: ./constraints.txt
  ~/nlichain/README.md: ./README.md
rsync_exclude: ["**/__pycache__"]

# A single `pip install` picks a botocore that suits both s3fs and boto3, which the autoscaler needs.
# The image's own boto3 is too old for s3fs.
setup_commands:
  - pip install --constraint ~/nlichain/constraints.txt ~/nlichain 'boto3>=1.36'
  - pip check
head_setup_commands: []  # without this line, Ray would run its default `pip install boto3`
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
