//! The story that `scripts/demo` tells. Every time that it prints is measured.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use berth_sim::{CsiDriver, VmKind};
use berth_tests::{Berth, Database, Node, Scene, User, program, until_interrupted};
use clap::{Parser, ValueEnum};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Cloud {
    Aws,
    Azure,
    Gce,
    Csi,
}

#[derive(Parser)]
struct Options {
    cloud: Cloud,
    /// Leave everything running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
async fn main() -> io::Result<()> {
    until_interrupted(story(Options::parse())).await
}

async fn story(options: Options) -> io::Result<()> {
    println!("Starting a Kubernetes control plane, a simulated cloud and berth, all on loopback.");
    let scene = match options.cloud {
        Cloud::Csi => return csi_story(options.keep).await,
        Cloud::Aws => Scene::aws().await,
        Cloud::Azure => Scene::azure(VmKind::Standalone).await,
        Cloud::Gce => Scene::gce().await,
    };
    let scene = Database::beside("controller", scene).await;
    let recovery = ["--fast-failover", "--restart-broken-pods"];
    let others = ["--leader-elect", "--attach-detach-reconcile-sync-period=2s"];
    let berth = scene.berth(&[recovery, others].concat()).await;
    let ([home, ..], volume) = (&scene.nodes, &scene.volume);
    scene.deploy().await;
    println!("The pod db-0 of a StatefulSet runs on n1, with the volume data.");
    scene.cordon_the_others(true).await;

    let outage = begin(&scene, "Someone detaches the disk in the cloud.").await;
    if options.cloud == Cloud::Aws {
        println!("  EC2 reads may be 10 s old, so none contradicts an attach that is younger.");
    }
    scene.cloud().detach_by_hand(&home.machine, &volume.disk);
    end(&scene, outage, &["VolumeNotAttached", "PodRestarted"]).await;

    if options.cloud == Cloud::Azure {
        let outage = begin(&scene, "Someone moves the disk to LUN 7.").await;
        scene.cloud().detach_by_hand(&home.machine, &volume.disk);
        assert!(scene.cloud().attach_by_hand(&home.machine, &volume.disk, Some("7")).is_ok());
        end(&scene, outage, &["VolumeDeviceChanged"]).await;
    }

    scene.cordon_the_others(false).await;
    let outage = begin(&scene, "The machine of n1 loses power with the disk mounted.").await;
    scene.power_off(home);
    end(&scene, outage, &["PodFailedOver"]).await;

    if options.keep {
        scene.power_on(home).await;
        scene.is_left_clean().await;
        scene.volume("spare").await;
        let mut pulls = signal(SignalKind::user_defined1())?;
        print_directions(&scene, &berth)?;
        while pulls.recv().await.is_some() {
            volume
                .holders()
                .iter()
                .for_each(|machine| scene.cloud().detach_by_hand(machine, &volume.disk));
            println!("Detached the disk of volume data in the cloud.");
        }
    }
    Ok(())
}

async fn csi_story(keep: bool) -> io::Result<()> {
    let driver = Arc::new(CsiDriver::start()?);
    let scene = Scene::new(vec![driver.clone()]).await;
    let _stock = scene.plane.controller_manager(&["persistentvolume-attach-detach-controller"]);
    let flags = ["-v=2", "-leader-election", "-reconcile-sync=2s"];
    println!("Berth runs as the driver's csi-attacher, with that program's rights and flags:");
    println!("  berth -csi-address={} {}", driver.socket().display(), flags.join(" "));
    let berth = scene.drop_in(&flags).await.ready().await;
    let (first, second, volume) =
        (scene.node("n1").await, scene.node("n2").await, scene.volume("data").await);
    let report = async |node: &Node, started: Instant| {
        scene.mountable(node, &volume).await;
        let (took, attachment) = (started.elapsed(), scene.attachment(node, &volume).await);
        let context = &attachment["status"]["attachmentMetadata"];
        println!("  The volume is published on {} after {took:.1?}, with {context}.", node.name);
    };

    println!("\nA pod with the volume data starts on n1.");
    let started = Instant::now();
    scene.add_pod("db", &first.name, &volume.name).await;
    report(&first, started).await;
    scene.mounted(&first, &volume).await;

    println!("\nThe pod moves to n2.");
    let started = Instant::now();
    scene.move_pod("db", &second, &volume).await;
    report(&second, started).await;

    println!("\nSomeone detaches the volume in the storage system.");
    println!("  A driver's list may be 10 s old, so none contradicts an attach that is younger.");
    let started = Instant::now();
    scene.cloud().detach_by_hand(&second.machine, &volume.disk);
    report(&second, started).await;
    let calls = (driver.publishes().len(), driver.unpublishes().len());
    println!("\nThe driver got {} publishes and {} unpublish.", calls.0, calls.1);

    if keep {
        println!("\nLeft running until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", scene.plane.kubeconfig(User::Admin).display());
        println!("  kubectl get pods,volumeattachments");
        println!("  curl http://{}/metrics", berth.address);
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// The pod that is about to lose its disk, and when.
struct Outage(Value, Instant);

async fn begin(db: &Database, title: &str) -> Outage {
    println!("\n{title}");
    Outage(db.pod_uid().await, Instant::now())
}

async fn end(db: &Database, Outage(pod, started): Outage, reasons: &[&str]) {
    let node: &Node = db.replaced(&pod).await;
    let (took, device) = (started.elapsed(), db.volume.device_on(node).unwrap_or_default());
    for reason in reasons {
        let event = db.event(Database::POD, reason, "").await;
        println!("  Event {reason}: {}", event["message"].as_str().unwrap_or_default());
    }
    let place = format!("{} ({} {device})", node.name, node.cloud.device_key());
    println!("  A new pod has a sound mount on {place} after {took:.1?}.");
}

fn print_directions(scene: &Scene, berth: &Berth) -> io::Result<()> {
    let (settings, pod) = (scene.plane.path("env"), scene.plane.path("pod.json"));
    let from_flags = scene.cloud().berth_args().into_iter().filter_map(|flag| {
        let (name, value) = flag.strip_prefix("--")?.split_once('=')?;
        Some((format!("BERTH_{}", name.replace('-', "_").to_uppercase()), value.to_owned()))
    });
    let folders = [Berth::command(), program("kubectl")]
        .map(|it| Path::new(it.get_program()).with_file_name("").display().to_string());
    let others = [
        ("KUBECONFIG".into(), scene.plane.kubeconfig(User::Admin).display().to_string()),
        ("PATH".into(), format!("$PATH:{}", folders.join(":"))),
    ];
    let variables = from_flags.chain(scene.cloud().berth_env()).chain(others);
    fs::write(
        &settings,
        variables.map(|(name, value)| format!("export {name}=\"{value}\"\n")).collect::<String>(),
    )?;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "spare"}}]);
    let spec = json!({"nodeName": "n2", "containers": [{"name": "main", "image": "none"}], "volumes": volumes});
    fs::write(
        &pod,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "spare"}, "spec": spec})
            .to_string(),
    )?;

    println!("\nLeft running until Ctrl-C. In another terminal:\n");
    println!("  . {}", settings.display());
    println!("  kubectl get nodes,pods,pv,volumeattachments,events");
    println!("  kubectl create -f {}    # a pod with another disk", pod.display());
    println!(
        "  kill -USR1 {}    # pulls the disk of pod db-0 out in the cloud",
        std::process::id()
    );
    println!("  berth explain pod/db-0");
    println!("  curl http://{}/metrics", berth.address);
    println!("  kill {} && berth run    # your own berth in place of the demo's", berth.id());
    Ok(())
}
