"""cluster.yaml, against Ray's schema and its AWS provider, with moto for AWS."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import boto3
import yaml
from botocore.validate import validate_parameters
from kit import require_pinned_ray
from moto import mock_aws
from ray.autoscaler._private.aws import config as aws
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[3]
TEXT = (ROOT / "cluster.yaml").read_text()


def test_it_passes_rays_schema_and_uses_the_pinned_ray():
    require_pinned_ray("cluster.yaml is written for the pinned Ray")
    config = prepare_config(yaml.safe_load(TEXT))
    validate_config(config)
    (pinned,) = re.findall(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.M)
    assert all(f":{pinned}-" in config["docker"][image] for image in ("head_image", "worker_image"))
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    assert config["provider"] == {"type": "aws", "region": "us-east-1", "cache_stopped_nodes": False}
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "0.0.0.0" not in str(config)
    assert "ray-wheels" not in str(config)


def test_every_node_installs_in_one_command_and_then_checks():
    config = prepare_config(yaml.safe_load(TEXT))  # with Ray's defaults, of which one installs boto3
    for commands in (config["head_setup_commands"], config["worker_setup_commands"]):
        install, check = map(shlex.split, commands)
        assert (install[:2], install[-2:], check) == (
            ["pip", "install"],
            ["~/nlichain", "boto3>=1.36"],
            ["pip", "check"],
        )


def test_the_bucket_aborts_unfinished_uploads_and_expires_nothing():
    stack = yaml.safe_load((ROOT / "examples/aws-stack.yaml").read_text())
    (rule,) = stack["Resources"]["Bucket"]["Properties"]["LifecycleConfiguration"]["Rules"]
    del rule["Id"]
    assert rule == {"Status": "Enabled", "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1}}


def test_the_manuals_command_puts_the_token_where_the_hubs_client_finds_it_and_shows_it_nowhere(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.S)
    (command,) = [block for block in blocks if "HF_TOKEN" in block]
    head, scratch = tmp_path / "home/ray", tmp_path / "tmp"
    scratch.mkdir()
    # There is no head, so this copies as `ray rsync-up` does, to a folder that stands for its disk.
    copy = f'ray() {{ echo "$@"; mkdir -p "$(dirname {tmp_path}$4)" && cp -p "$3" {tmp_path}$4; }}\n'
    laptop = {"PATH": os.environ["PATH"], "TMPDIR": str(scratch), "HF_TOKEN": "hf_secret"}
    shown = subprocess.check_output(["sh", "-xc", copy + command], env=laptop, stderr=subprocess.STDOUT, text=True)
    assert ("rsync-up cluster.yaml" in shown, "hf_secret" in shown, list(scratch.iterdir())) == (True, False, [])
    assert [file.stat().st_mode & 0o777 for file in head.rglob("*") if file.is_file()] == [0o600]
    ask = [sys.executable, "-c", "import huggingface_hub; print(huggingface_hub.get_token())"]
    assert subprocess.check_output(ask, env={"HOME": str(head), "HF_HUB_OFFLINE": "1"}, text=True) == "hf_secret\n"


def test_the_providers_bootstrap_opens_no_port_to_the_world(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # mock_aws answers in this process
    with mock_aws():
        stacks, ec2 = boto3.client("cloudformation"), boto3.client("ec2")
        stacks.create_stack(
            StackName="nlichain",
            TemplateBody=(ROOT / "examples/aws-stack.yaml").read_text(),
            Parameters=[{"ParameterKey": "SshFrom", "ParameterValue": "203.0.113.7/32"}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        outputs = {item["OutputKey"]: item["OutputValue"] for item in stacks.describe_stacks()["Stacks"][0]["Outputs"]}
        before = len(ec2.describe_security_groups()["SecurityGroups"])
        config = aws.bootstrap_aws(
            prepare_config(yaml.safe_load(TEXT.replace("sg-REPLACE-ME", outputs["SecurityGroup"])))
        )
        groups = ec2.describe_security_groups()["SecurityGroups"]
        ranges = [item["CidrIp"] for group in groups for rule in group["IpPermissions"] for item in rule["IpRanges"]]
        assert (len(groups), ranges) == (before, ["203.0.113.7/32"])
        for name, kind in config["available_node_types"].items():
            node = kind["node_config"]
            assert (node["SecurityGroupIds"], bool(node.pop("SubnetIds"))) == ([outputs["SecurityGroup"]], True)
            assert boto3.client("iam").get_instance_profile(InstanceProfileName=node["IamInstanceProfile"]["Name"])
            assert all(disk["Ebs"]["Encrypted"] for disk in node["BlockDeviceMappings"])
            assert ("InstanceMarketOptions" in node, kind.get("min_workers", 0)) == (name == "gpu", 0)
            # Ray's schema passes any typo under node_config. EC2's own does not.
            shape = ec2.meta.service_model.operation_model("RunInstances").input_shape
            validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, shape)
