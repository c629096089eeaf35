//! Nodes whose providerID does not name their VM.

use berth_azure::Args;
use berth_sim::{Arm, Cloud, Machine};
use berth_state::{Location, MachineId, Reading, Unserved};
use serde_json::json;

use crate::support::{Azure, args};

async fn with_vm_type(vm_type: &str) -> Azure {
    let (mut azure, file) = (Azure::plain().await, tempfile::NamedTempFile::new().unwrap());
    let config = json!({"subscriptionId": Arm::SUBSCRIPTION, "resourceGroup": Arm::GROUP, "vmType": vm_type});
    std::fs::write(&file, config.to_string()).unwrap();
    let args = Args { azure_config: Some(file.path().into()), ..args(&azure.arm) };
    azure.restart(&azure.arm.berth_env().into_iter().collect(), &args);
    azure
}

fn without_provider_id(azure: &Azure, node: &str) -> Result<MachineId, Unserved> {
    azure.provider.dialect().machine(&node.into(), None)
}

#[tokio::test]
async fn a_node_gets_its_disk_on_the_vm_of_its_name() {
    for (vm_type, provider_id) in [("", "k3s://n1"), ("standard", ""), ("vmss", "rke2://n1")] {
        let azure = with_vm_type(vm_type).await;
        let (vm, disk) = (azure.arm.add_machine("n1", 8), azure.arm.add_disk());
        let node = Machine { provider_id: provider_id.into(), ..vm.clone() };
        assert_eq!(azure.attach(&node, &disk).await, azure.truly_attached(&vm, &disk));
    }
}

#[tokio::test]
async fn finding_other_vms_does_not_prove_that_one_guessed_by_name_is_gone() {
    let azure = with_vm_type("").await;
    let (vm, dialect) = (azure.arm.add_machine("n1", 8), azure.provider.dialect());
    let guessed = without_provider_id(&azure, "n1").unwrap();
    assert!(!dialect.names_account(&guessed));
    assert_eq!(azure.machine_id(&vm), guessed);
    assert!(dialect.names_account(&guessed));
}

#[tokio::test]
async fn a_disk_is_not_called_lost_because_no_vm_has_its_nodes_name() {
    let azure = with_vm_type("").await;
    let disk = [azure.disk_id(&azure.disk_on(&azure.arm.add_machine("named-otherwise", 8)))];
    let guessed = without_provider_id(&azure, "n1").unwrap();
    let locate = async || azure.provider.locate(&guessed, &disk).await.remove(0).1;
    assert!(matches!(locate().await, Reading::Unknown(why) if why.0.contains("providerID")));
    azure.arm.add_machine("n1", 8);
    assert!(matches!(locate().await, Reading::Found(Location::Elsewhere(_))));
}

#[tokio::test]
async fn a_node_that_registers_again_is_not_moved_to_the_vm_of_its_name() {
    let azure = with_vm_type("").await;
    let dialect = azure.provider.dialect();
    let register_on = |vm: &Machine| {
        dialect.machine(&"n1".into(), Some(&vm.provider_id.as_str().into())).unwrap()
    };
    let [same_named, own] = ["n1", "flex_1a2b3c4d"].map(|name| azure.arm.add_machine(name, 8));

    register_on(&own);
    let refusal = without_provider_id(&azure, "n1").unwrap_err();
    assert!(refusal.0.contains("set the providerID"), "{refusal}");

    let machine = register_on(&same_named);
    assert_eq!(without_provider_id(&azure, "n1"), Ok(machine));
}

#[tokio::test]
async fn a_name_like_those_in_a_scale_set_is_refused_until_the_advice_is_followed() {
    let refusal = without_provider_id(&with_vm_type("").await, "pool00000a").unwrap_err();
    assert!(refusal.0.contains("set vmType to standard"), "{refusal}");
    assert!(without_provider_id(&with_vm_type("Standard").await, "pool00000a").is_ok());
}

#[tokio::test]
async fn a_name_cannot_steer_the_url() {
    let azure = with_vm_type("standard").await;
    for name in ["", "..", "a/b", "a?b", "(a)"] {
        assert!(without_provider_id(&azure, name).is_err(), "{name}");
    }
}

#[tokio::test]
async fn a_disk_tells_its_holders_when_its_node_is_unknown() {
    let azure = Azure::plain().await;
    let holder = azure.node(8);
    let held = (azure.disk_on(&holder), vec![azure.machine_id(&holder)]);
    for (disk, holders) in [held, (azure.arm.add_disk(), Vec::new())] {
        let disk = [azure.disk_id(&disk)];
        let node = "a-long-name.".repeat(20).as_str().into();
        let stand_in = azure.provider.dialect().stand_in_machine(&disk[0], &node).unwrap();
        let (_, reading) = azure.provider.locate(&stand_in, &disk).await.remove(0);
        assert_eq!(reading, Reading::Found(Location::Elsewhere(holders)));
    }
    assert_eq!(azure.count("GetVm"), 0);
}
