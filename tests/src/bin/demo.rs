//! The story that `scripts/demo` tells. Every time that it prints is measured.

use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use berth_sim::VmKind;
use berth_tests::{
    Berth, Node, Scene, User, Volume, eventually, paths, program, until_interrupted,
};
use clap::{Parser, ValueEnum};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Cloud {
    Aws,
    Azure,
    Gce,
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
    println!("Starting etcd, kube-apiserver, a simulated cloud and berth, all on loopback.");
    let scene = match options.cloud {
        Cloud::Aws => Scene::aws().await,
        Cloud::Azure => Scene::azure(VmKind::Standalone).await,
        Cloud::Gce => Scene::gce().await,
    };
    let (first, second, volume) =
        (scene.node("node-1").await, scene.node("node-2").await, scene.volume("data").await);
    let berth = scene
        .berth(&["--leader-elect", "--fence-nodes", "--attach-detach-reconcile-sync-period=2s"])
        .await;
    berth.metric_reaches("berth_last_verification_timestamp_seconds", "", 1).await;

    let started = begin("Attach: pod db is scheduled to node-1.");
    scene.add_pod("db", &first.name, &volume.name).await;
    end(&scene, &first, &volume, started).await;

    let started = begin("Move: pod db is deleted, and made again on node-2.");
    scene.move_pod("db", &second, &volume).await;
    end(&scene, &second, &volume, started).await;

    let started = begin("Repair: someone detaches the disk in the cloud.");
    if options.cloud == Cloud::Aws {
        println!("  EC2 reads may be 10 s old, so none contradicts an attach that is younger.");
    }
    scene.cloud().detach_by_hand(&second.machine, &volume.disk);
    end(&scene, &second, &volume, started).await;
    show_event(&scene, "db", "VolumeNotAttached").await;
    show_event(&scene, "db", "PodRestartNeeded").await;

    if options.cloud == Cloud::Azure {
        let started = begin("Correct: someone moves the disk to LUN 7.");
        scene.cloud().detach_by_hand(&second.machine, &volume.disk);
        assert!(scene.cloud().attach_by_hand(&second.machine, &volume.disk, Some("7")).is_ok());
        end(&scene, &second, &volume, started).await;
        show_event(&scene, "db", "VolumeDeviceChanged").await;
    }

    let started = begin("Fail over: node-2 loses power with the disk mounted.");
    println!(
        "  The demo marks it NotReady and evicts its pod at once; Kubernetes takes about a minute."
    );
    scene.power_off(&second);
    scene.set_ready(&second.name, false).await;
    show_event(&scene, &second.name, "NodeFenced").await;
    scene.move_pod("db", &first, &volume).await;
    end(&scene, &first, &volume, started).await;

    if options.keep {
        scene.power_on(&second).await;
        eventually("the taint is gone", async || {
            !scene.api.get(paths::NODES, &second.name).await["spec"]
                .to_string()
                .contains("out-of-service")
        })
        .await;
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

fn begin(title: &str) -> Instant {
    println!("\n{title}");
    Instant::now()
}

async fn end(scene: &Scene, node: &Node, volume: &Volume, started: Instant) {
    scene.mountable(node, volume).await;
    let (took, device) =
        (started.elapsed().as_secs_f64(), volume.device_on(node).unwrap_or_default());
    println!(
        "  Mountable on {} ({} {device}) after {took:.3} s.",
        node.name,
        node.cloud.device_key()
    );
    scene.mounted(node, volume).await;
}

async fn show_event(scene: &Scene, about: &str, reason: &str) {
    let event = scene.event(about, reason, "").await;
    println!("  Event {reason} on {about}: {}", event["message"].as_str().unwrap_or_default());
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
    let spec = json!({"nodeName": "node-2", "containers": [{"name": "main", "image": "none"}], "volumes": volumes});
    fs::write(
        &pod,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "spare"}, "spec": spec})
            .to_string(),
    )?;

    println!("\nLeft running until Ctrl-C. In another terminal:\n");
    println!("  . {}", settings.display());
    println!("  kubectl get nodes,pods,pv,volumeattachments,events");
    println!("  kubectl create -f {}    # a pod with another disk", pod.display());
    println!("  kill -USR1 {}    # pulls the disk of pod db out in the cloud", std::process::id());
    println!("  berth explain pod/db");
    println!("  curl http://{}/metrics", berth.address);
    println!("  kill {} && berth run    # your own berth in place of the demo's", berth.id());
    Ok(())
}
