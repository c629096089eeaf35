//! Whether Berth would serve each volume that the stock programs serve today.

use std::collections::{BTreeMap, BTreeSet};

use berth_state::{
    Backing, DiskId, DriverName, Event, Mode, PersistentVolume, Pod, PodVolume, Watch,
};

use super::{Report, some_of};
use crate::commands::session::Session;

/// Each entry but a disk names a PersistentVolume, or a pod that has the volume inline.
#[derive(Default)]
struct Survey {
    disks: BTreeMap<DriverName, BTreeSet<DiskId>>,
    refused: Vec<String>,
    unreadable: Vec<String>,
    flex: Vec<String>,
}

pub(super) async fn check(session: &Session, report: &mut Report) -> anyhow::Result<()> {
    let (pvs, pods) = tokio::try_join!(session.list::<PersistentVolume>(), session.list::<Pod>())?;
    let mut survey = Survey::default();
    for event in pvs.into_iter().chain(pods) {
        match event {
            Event::Pv(Watch::Listed(pv)) => {
                let backing = pv.content.map_or_else(Backing::Invalid, |content| content.backing);
                survey.add(session, pv.key.as_str(), &backing);
            }
            Event::Pod(Watch::Listed(pod)) => {
                let live = pod.content.iter().filter(|content| !content.terminated);
                for volume in live.flat_map(|content| &content.volumes) {
                    if let PodVolume::Inline(backing) = volume {
                        survey.add(session, &format!("a volume of pod {}", pod.key), backing);
                    }
                }
            }
            _ => {}
        }
    }
    survey.report(session.policy.mode, report);
    if session.policy.mode != Mode::Monitor {
        for (driver, provider) in &session.providers {
            let disks = Vec::from_iter(survey.disks.remove(driver).unwrap_or_default());
            for caveat in provider.caveats(&disks).await {
                report.warn("cloud", format!("{driver}: {}", caveat.finding), caveat.advice);
            }
        }
    }
    Ok(())
}

impl Survey {
    fn add(&mut self, session: &Session, name: &str, backing: &Backing) {
        match backing {
            Backing::NeedsNoAttach => {}
            Backing::Flex => self.flex.push(name.into()),
            Backing::Invalid(cause) => self.unreadable.push(format!("{name} ({cause})")),
            Backing::Attachable(volume) => {
                let Some(csi) = &volume.csi else { return };
                match session.providers.get(&csi.driver).map(|it| it.dialect().disk(&csi.handle)) {
                    Some(Ok(disk)) => {
                        self.disks.entry(csi.driver.clone()).or_default().insert(disk);
                    }
                    Some(Err(cause)) => self.refused.push(format!("{name} ({cause})")),
                    None => {}
                }
            }
        }
    }

    fn report(&self, mode: Mode, report: &mut Report) {
        if !self.refused.is_empty() {
            let message = format!("Berth does not serve {}", some_of(&self.refused));
            if mode == Mode::Monitor {
                let remedy = "They are not verified, and would not be attached in another mode.";
                report.warn("volumes", message, remedy);
            } else {
                let remedy = "Their pods would wait for ever. Replace or delete those volumes, or leave their driver to its stock attacher.";
                report.fail("volumes", message, remedy);
            }
        } else if !self.disks.is_empty() {
            report.pass("volumes", "Berth serves every handle of its drivers");
        }
        if !self.unreadable.is_empty() {
            report.warn(
                "volumes",
                format!("cannot identify the disk of {}", some_of(&self.unreadable)),
                "Berth will not attach those. Make them again with a valid source.",
            );
        }
        // Only the driver's program on the control plane knows whether it needs an attach.
        if mode == Mode::Controller && !self.flex.is_empty() {
            report.warn(
                "volumes",
                format!("Berth attaches no FlexVolume: {}", some_of(&self.flex)),
                "If their driver needs an attach, use --mode=attacher.",
            );
        }
    }
}
