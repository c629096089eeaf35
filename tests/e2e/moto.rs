//! One life cycle against an EC2 that nobody here wrote. It checks the wire format, not safety.

use berth_tests::paths::*;
use berth_tests::{Berth, Cluster, Process, User, attachment_name, eventually, free_port, program};

const DRIVER: &str = "ebs.csi.aws.com";

struct Moto {
    url: String,
    client: reqwest::Client,
}

impl Moto {
    async fn call(&self, query: &str) -> Option<String> {
        let scope = "AWS4-HMAC-SHA256 Credential=fake/20260101/us-east-1/ec2/aws4_request, SignedHeaders=host, Signature=0";
        let request = self
            .client
            .post(&self.url)
            .header("authorization", scope)
            .header("content-type", "application/x-www-form-urlencoded");
        request
            .body(format!("Version=2016-11-15&Action={query}"))
            .send()
            .await
            .ok()?
            .text()
            .await
            .ok()
    }

    async fn element(&self, query: &str, name: &str) -> Option<String> {
        let reply = self.call(query).await?;
        Some(reply.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.to_owned())
    }
}

#[tokio::test]
async fn a_volume_is_attached_repaired_moved_and_released() {
    let (cluster, port) = (Cluster::start().await, free_port());
    let mut server = program("moto_server");
    server
        .args(["-H", "127.0.0.1", "-p", &port.to_string()])
        .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        .env("AWS_EC2_METADATA_DISABLED", "true");
    let _server = Process::spawn(&mut server, &cluster.plane.path("moto.log"));
    let moto = Moto {
        url: format!("http://127.0.0.1:{port}"),
        client: reqwest::Client::builder().no_proxy().build().unwrap(),
    };
    eventually("moto answers", async || moto.call("DescribeVolumes").await.is_some()).await;

    let mut instances = Vec::new();
    for node in ["n1", "n2"] {
        let query = "RunInstances&ImageId=ami-12345678&MinCount=1&MaxCount=1&InstanceType=m5.large&Placement.AvailabilityZone=us-east-1a";
        let instance = moto.element(query, "instanceId").await.unwrap();
        cluster.add_node(node, "").await;
        cluster.add_csi_node(node, DRIVER, &instance).await;
        instances.push(instance);
    }
    let volume =
        moto.element("CreateVolume&Size=1&AvailabilityZone=us-east-1a", "volumeId").await.unwrap();
    cluster.add_csi_volume("data", DRIVER, &volume).await;

    let mut command = Berth::command();
    command.args([
        "run",
        "--cloud-provider=aws",
        "--aws-region=us-east-1",
        "--attach-detach-reconcile-sync-period=1s",
    ]);
    command
        .arg(format!("--aws-endpoint-url={}", moto.url))
        .env("AWS_ACCESS_KEY_ID", "fake")
        .env("AWS_SECRET_ACCESS_KEY", "fake");
    let _berth =
        Berth::spawn(command, &cluster.plane, &cluster.plane.kubeconfig(User::Berth)).ready().await;

    let describe = format!("DescribeVolumes&VolumeId.1={volume}");
    let is_on = async |node: &str, instance: &str| {
        let attachment =
            cluster.api.get(ATTACHMENTS, &attachment_name(&volume, DRIVER, node)).await;
        cluster.listed(node).await.len() == 1
            && moto.element(&describe, "instanceId").await.as_deref() == Some(instance)
            && moto.element(&describe, "device").await.as_deref()
                == attachment["status"]["attachmentMetadata"]["devicePath"].as_str()
    };
    cluster.add_pod("db", "n1", "data").await;
    eventually("it is on the first instance", async || is_on("n1", &instances[0]).await).await;

    moto.call(&format!("DetachVolume&VolumeId={volume}&InstanceId={}", instances[0])).await;
    cluster.event("db", "VolumeNotAttached", "").await;
    eventually("it is back", async || is_on("n1", &instances[0]).await).await;

    cluster.delete_pod("db").await;
    cluster.add_pod("db", "n2", "data").await;
    eventually("it is on the second instance", async || is_on("n2", &instances[1]).await).await;

    cluster.delete_pod("db").await;
    eventually("no VolumeAttachment is left", async || {
        cluster.api.list(ATTACHMENTS).await.is_empty()
    })
    .await;
    assert_eq!(moto.element(&describe, "instanceId").await, None);
}
