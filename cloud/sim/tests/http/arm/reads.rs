use berth_sim::{Arm, Cloud, DiskSpec, Oddity, Placement, Power, Quirks, VmKind};
use serde_json::{Value, json};

use super::{Azure, KINDS};

/// The path of the list that the VM is in.
fn siblings(azure: &Azure) -> &str {
    azure.vm_id().rsplit_once('/').unwrap().0
}

#[tokio::test]
async fn paths_are_routed_without_case() {
    for kind in KINDS {
        let azure = Azure::start(kind).await;
        assert_eq!(azure.get(&azure.vm_id().to_uppercase()).await.status, 200);
        let disk = azure.get(&azure.disk.handle.to_lowercase()).await;
        assert_eq!(disk.json()["id"], azure.disk.handle);
    }
}

#[tokio::test]
async fn a_name_used_again_is_another_machine() {
    for kind in KINDS {
        let azure = Azure::start(kind).await;
        let again = azure.add_machine("a", 1);
        assert_ne!(again.provider_id, azure.vm.provider_id);
        assert_eq!(again.node_name == "a", kind != VmKind::Uniform);
    }
}

#[tokio::test]
async fn pages_add_up_to_the_list_unless_one_fails() {
    for kind in KINDS {
        let azure = Azure::start(kind).await;
        azure.add_machine("b", 1);
        azure.add_machine("c", 1);
        let mut elsewhere = Placement::new(kind);
        elsewhere.group = "other".into();
        azure.add_machine_at("d", 1, elsewhere);
        azure.set_page_size(2);
        let first = azure.get(siblings(&azure)).await.json();
        let link = first["nextLink"].as_str().unwrap();
        let last = azure.follow(link).await.json();
        let sizes = [&first, &last].map(|page| page["value"].as_array().unwrap().len());
        assert_eq!((sizes, &last["nextLink"]), ([2, 1], &Value::Null));
        azure.set_failing_page(Some(2));
        assert_eq!(azure.follow(link).await.status, 500);
    }
}

#[tokio::test]
async fn power_shows_only_where_an_instance_view_is_offered() {
    let azure = Azure::start(VmKind::Standalone).await;
    azure.set_power(&azure.vm, Power::Hibernated);
    let all = format!(
        "/subscriptions/{}/providers/Microsoft.Compute/virtualMachines?statusOnly=true",
        Arm::SUBSCRIPTION
    );
    let vm = azure.vm_id();
    for path in [
        all,
        format!("{vm}/instanceView"),
        format!("{vm}?$expand=instanceView"),
    ] {
        let body = azure.get(&path).await.body;
        assert!(body.contains("PowerState/deallocated") && body.contains("State/Hibernated"));
    }
    assert!(!azure.get(vm).await.body.contains("PowerState"));
    let expanded = format!("{}?$expand=instanceView", siblings(&azure));
    assert_eq!(azure.get(&expanded).await.status, 400);
}

#[tokio::test]
async fn a_disk_in_another_subscription_names_all_its_holders() {
    let azure = Azure::start(VmKind::Uniform).await;
    let shared = azure.add_disk_with(DiskSpec {
        subscription: "other".into(),
        max_shares: 2,
        ..DiskSpec::default()
    });
    azure.attach(&[&shared]).await;
    let attach_to = |name| azure.attach_by_hand(&azure.add_machine(name, 1), &shared, None);
    assert!(attach_to("b").is_ok() && attach_to("c").is_err());
    azure.set_quirks(Quirks::all());
    let disk = azure.get(&shared.handle).await.json();
    assert_eq!(disk["managedByExtended"].as_array().unwrap().len(), 2);
    let holder = disk["managedBy"].as_str().unwrap();
    assert!(holder.contains("/MC_BERTH_NODES/") && holder.ends_with("/virtualMachines/pool_1"));
}

#[tokio::test]
async fn not_found_says_how_much_is_missing() {
    let azure = Azure::with(|quirks| quirks.gone_instance_is_invalid_parameter = true).await;
    let uniform = azure.add_machine_at("", 1, Placement::new(VmKind::Uniform));
    azure.delete_machine(&uniform);
    azure.delete_machine(&azure.vm);
    let (vm, instance) = (azure.vm_id(), &uniform.provider_id["azure://".len()..]);
    for (path, refusal) in [
        (vm.to_owned(), "404 ResourceNotFound"),
        (vm.replace("mc_", ""), "404 ResourceGroupNotFound"),
        (vm.replace('3', "4"), "404 SubscriptionNotFound"),
        (instance.replace("pool", "x"), "404 ParentResourceNotFound"),
        (instance.to_owned(), "400 InvalidParameter"),
    ] {
        assert_eq!(azure.get(&path).await.refusal(), refusal);
    }
}

#[tokio::test]
async fn an_odd_vm_sits_among_sound_ones() {
    let azure = Azure::start(VmKind::Standalone).await;
    azure.add_machine("b", 1);
    azure.set_oddity(&azure.vm, Some(Oddity::UnreadableDisks));
    let page = azure.get(siblings(&azure)).await.json();
    let disks = |index: usize| &page["value"][index]["properties"]["storageProfile"]["dataDisks"];
    assert!(disks(0)[0]["lun"].is_string());
    assert_eq!(*disks(1), json!([]));
}
