//! Cloud credentials and permissions, and whether each node maps to a machine of its own.

use berth_provider::{Provider, Urgency};
use berth_state::recovery::Part;
use berth_state::{DriverName, Failure, Inspection, MachineId, Mode, Reading};

use super::{Report, is_on, some_of};
use crate::cli::CheckFlags;
use crate::commands::remedies::for_cloud_failure;
use crate::commands::session::Session;

pub(super) async fn check(
    session: &Session,
    flags: &CheckFlags,
    inspection: &Inspection,
    report: &mut Report,
) {
    if flags.query.clouds.enabled().is_empty() {
        return report.warn("cloud", "no cloud was checked", "Name one with --cloud-provider.");
    }
    for cause in &session.unusable_clouds {
        report.fail("cloud", cause, "Give this command the credentials that the message asks for.");
    }
    for sentence in session.unverified_drivers() {
        report.warn("cloud", sentence, "If the driver has a flag for LIST_VOLUMES, turn it on.");
    }
    for provider in session.providers.values() {
        let can = provider.dialect().capabilities();
        if can.lists && !can.knows_machines {
            check_list(provider.as_ref(), inspection, report).await;
        }
    }
    for (driver, provider) in session.clouds() {
        let cloud = session.cloud_of(Some(driver));
        check_cloud(provider.as_ref(), cloud, session.policy.mode, inspection, report).await;
        if is_on(session, flags, Part::PowerOff) {
            check_power_off(provider.as_ref(), cloud, inspection, report).await;
        }
    }
    check_nodes(session, inspection, report);
}

fn refused(report: &mut Report, driver: &DriverName, cloud: Option<&str>, failure: &Failure) {
    report.fail("cloud", format!("{driver}: {failure}"), for_cloud_failure(&failure.0, cloud));
}

fn compare_permissions(cloud: Option<&str>) -> String {
    format!("Compare the identity's rights with docs/{}.md#permissions.", cloud.unwrap_or_default())
}

async fn check_list(provider: &dyn Provider, inspection: &Inspection, report: &mut Report) {
    let driver = provider.dialect().driver();
    let machines = inspection.machines(&driver);
    match provider.verify_volumes_are_attached(&machines, Urgency::Shared).await.pop() {
        Some((_, Reading::Unknown(failure))) => {
            report.fail("cloud", format!("{driver}: {failure}"), "Read the driver's log.");
        }
        Some(_) => {
            report.pass("cloud", format!("{driver}: it lists where its volumes are published"))
        }
        None => report.warn(
            "cloud",
            format!("{driver}: no node has this driver, so its list was not checked"),
            "Install the driver's node plugin.",
        ),
    }
}

async fn check_power_off(
    provider: &dyn Provider,
    cloud: Option<&str>,
    inspection: &Inspection,
    report: &mut Report,
) {
    let driver = provider.dialect().driver();
    let is_ready = |machine: &MachineId| {
        inspection.node_on(machine).and_then(|it| inspection.node(it)).is_some_and(|it| it.ready)
    };
    let untested = format!("{driver}: the right to power off was not tested");
    let Some(machine) = inspection.machines(&driver).into_iter().find(is_ready) else {
        let remedy = "Check again once one is.";
        return report.warn(
            "cloud",
            format!("{untested}, as no node with the driver is Ready"),
            remedy,
        );
    };
    match provider.dry_run_power_off(&machine).await {
        Some(Ok(())) => {
            report.pass("cloud", format!("{driver}: the credentials may power off {machine}"))
        }
        Some(Err(failure)) => refused(report, &driver, cloud, &failure),
        None => report.warn(
            "cloud",
            format!("{untested}, as this cloud has no dry run"),
            compare_permissions(cloud),
        ),
    }
}

async fn check_cloud(
    provider: &dyn Provider,
    cloud: Option<&str>,
    mode: Mode,
    inspection: &Inspection,
    report: &mut Report,
) {
    let driver = provider.dialect().driver();
    let readings =
        provider.verify_volumes_are_attached(&inspection.machines(&driver), Urgency::Shared).await;
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for (machine, reading) in readings {
        match reading {
            Reading::Found(slots) => found.push((machine, slots)),
            Reading::NotFound => missing.push(machine),
            Reading::Unknown(failure) => {
                return refused(report, &driver, cloud, &failure);
            }
        }
    }
    let lost = format!("{driver}: the cloud does not find {}", some_of(&missing));
    match (found.len(), missing.len()) {
        (0, 0) => {
            return report.warn(
                "cloud",
                format!("{driver}: no node has this driver, so the credentials were not tried"),
                "Install the driver's node plugin.",
            );
        }
        (0, _) => return report.fail("cloud", lost, "Check the account and region."),
        (count, 0) => {
            report.pass("cloud", format!("{driver}: the credentials read all {count} machines"))
        }
        _ => report.warn("cloud", lost, "Delete their Nodes if the machines are gone."),
    }
    // Permissions may be limited to this cluster's disks, so the trial uses one of those.
    let mut disks = found
        .iter()
        .flat_map(|(machine, slots)| slots.iter().map(move |slot| (machine, &slot.disk)));
    let trial: Option<(&MachineId, _)> =
        disks.find(|(_, disk)| inspection.pv_of_disk(disk).is_some());
    let untested = format!("{driver}: the rights to attach and detach were not tested");
    let Some((machine, disk)) = trial else {
        return report.warn(
            "cloud",
            format!("{driver}: no volume is attached, so the rights on disks were not tested"),
            "Check again once a pod has a disk.",
        );
    };
    if let Some((_, Reading::Unknown(failure))) =
        provider.locate(machine, std::slice::from_ref(disk)).await.pop()
    {
        return refused(report, &driver, cloud, &failure);
    }
    if mode != Mode::Monitor {
        match provider.dry_run(machine, disk).await {
            Some(Ok(())) => {
                report.pass("cloud", format!("{driver}: a dry run may attach and detach"))
            }
            Some(Err(failure)) => refused(report, &driver, cloud, &failure),
            None => report.warn(
                "cloud",
                format!("{untested}, as this cloud has no dry run"),
                compare_permissions(cloud),
            ),
        }
    }
}

fn check_nodes(session: &Session, inspection: &Inspection, report: &mut Report) {
    let (mut known, mut without_driver, mut refused) = (0, Vec::new(), Vec::new());
    for (name, _) in inspection
        .nodes()
        .into_iter()
        .filter(|(_, node)| node.managed && !session.providers.is_empty())
    {
        match session.providers.keys().find_map(|driver| inspection.machine_of(name, driver)) {
            Some(Ok(machine)) => {
                match inspection.node_on(&machine).filter(|first| *first != name) {
                    Some(first) => {
                        refused.push(format!("{name} (has the same machine as {first})"))
                    }
                    None => known += 1,
                }
            }
            Some(Err(cause)) => refused.push(format!("{name} ({cause})")),
            None => without_driver.push(name),
        }
    }
    if !refused.is_empty() {
        report.fail(
            "nodes",
            format!("cannot identify the machine of {}", some_of(&refused)),
            "Correct or delete those Nodes, or leave their driver to its stock attacher.",
        );
    }
    if !without_driver.is_empty() {
        report.warn(
            "nodes",
            format!("no disk driver is registered on {}", some_of(&without_driver)),
            "Pods with disks cannot run there until the node plugin does.",
        );
    }
    if known > 0 {
        report.pass("nodes", format!("{known} nodes name their machine"));
    }
}
