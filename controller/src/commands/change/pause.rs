//! `berth pause` and `berth resume`

use anyhow::{bail, ensure};
use berth_state::{Attachment, Mode, PairReport, Verdict, Wait};

use super::{Subject, annotate, concerns, confirm, wait_until};
use crate::cli::ChangeFlags;
use crate::cluster::keys::PAUSED_ANNOTATION as PAUSED;
use crate::commands::objects::Object;
use crate::commands::session::Session;
use crate::commands::terminal::say;

pub(crate) async fn pause(flags: &ChangeFlags) -> anyhow::Result<u8> {
    let session = Session::open(&flags.object.query).await?;
    let subject = Subject::find(&session, flags).await?;
    let object = &subject.object;
    subject.pairs.iter().try_for_each(|pair| subject.show(pair))?;
    let effect = match (object, session.policy.mode) {
        (Object::Pod(_), _) => "Recovery will not delete it",
        (_, Mode::Monitor) => {
            "Recovery will leave it alone, but the stock programs go on attaching and detaching"
        }
        _ => "Berth will begin no attach, detach or failover there, so a pod that moves will wait",
    };
    confirm(flags, &format!("Pause {object}? {effect}.")).await?;
    // The question may have stood for a long time, and afterwards every pair only shows the pause.
    let mut before = session.inspect().await?.pairs();
    before.retain(|it| concerns(object, it));
    annotate(&session, object, PAUSED, Some("true")).await?;

    // What the cloud has been asked to do still ends.
    let is_under_way = |it: &&PairReport| {
        matches!(it.verdict, Verdict::Waiting(Wait::Attaching | Wait::Detaching))
    };
    let under_way: Vec<_> = before.iter().filter(is_under_way).map(|it| &it.key).collect();
    let has_ended = async || {
        let pairs = session.inspect().await?.pairs();
        let mut own = pairs.iter().filter(|it| under_way.contains(&&it.key));
        Ok(own.all(|it| it.attachment.as_ref().is_none_or(|(_, it)| shows_an_outcome(it))))
    };
    if !under_way.is_empty() && !wait_until(flags, has_ended).await {
        bail!(
            "{object} is paused, but an attach or detach has not ended; look at the disk in the cloud before you touch it"
        );
    }
    let has_error =
        |it: &Attachment| it.status.attach_error.is_some() || it.status.detach_error.is_some();
    for pair in
        before.iter().filter(|it| it.attachment.as_ref().is_some_and(|(_, it)| has_error(it)))
    {
        say(format!(
            "The last call for volume {} failed, and a retry may be under way. Look at the disk in the cloud before you touch it.",
            pair.title
        ))?;
    }
    say(format!("Paused {object}. `berth resume` ends that.")).map(|()| 0)
}

fn shows_an_outcome(attachment: &Attachment) -> bool {
    let status = &attachment.status;
    match attachment.deleted {
        Some(_) => status.detach_error.is_some(),
        None => status.attached || status.attach_error.is_some(),
    }
}

pub(crate) async fn resume(flags: &ChangeFlags) -> anyhow::Result<u8> {
    let session = Session::open(&flags.object.query).await?;
    let subject = Subject::find(&session, flags).await?;
    let object = &subject.object;
    let content = object.read(&session).await?.unwrap_or_default();
    if content["metadata"]["annotations"][PAUSED].is_null() {
        return say(format!("The {object} is not paused.")).map(|()| 0);
    }
    subject.pairs.iter().try_for_each(|pair| subject.show(pair))?;
    confirm(flags, &format!("Resume {object}? Berth will at once do what it has put off.")).await?;
    annotate(&session, object, PAUSED, None).await?;

    let has_settled = async || {
        let pairs = session.inspect().await?.pairs();
        Ok(pairs.iter().all(|it| !concerns(object, it) || it.verdict == Verdict::Settled))
    };
    ensure!(
        wait_until(flags, has_settled).await,
        "{object} is resumed, but a volume still waits; `berth explain` says why"
    );
    say(format!("Resumed {object}.")).map(|()| 0)
}
