//! Safety rules 1 to 5, and the signs that the check gets somewhere. None looks into the engine.

use stateright::Property;

use crate::Bounds;
use crate::check::Cluster;
use crate::cloud::LUN_KEY;
use crate::messages::{Call, Request};
use crate::names::{Disk, Pair};
use crate::steps::Step;
use crate::world::{Environment, World};

pub(crate) fn all(bounds: &Bounds) -> Vec<Property<Cluster>> {
    let mut properties = vec![
        Property::always("rule 1: one writer", |_, it: &World| one_writer(&it.env)),
        Property::always("rule 2: detach in order", |_, it: &World| detach_in_order(&it.env)),
        Property::always("rule 3: publish only what the cloud confirmed", |_, it: &World| {
            publish_only_confirmed(&it.env)
        }),
        Property::always("rule 4: a published LUN belongs to its disk", |_, it: &World| {
            lun_belongs_to_its_disk(&it.env)
        }),
        Property::always("rule 5: intent first", |_, it: &World| intent_first(&it.env)),
        Property::always(
            "Berth does not rest before the move is complete",
            |Cluster(bounds), it| {
                !is_at_rest(bounds, it)
                    || bounds.disks().iter().all(|disk| is_settled(*disk, &it.env))
            },
        ),
        Property::sometimes("the move completes with no fault", |Cluster(bounds), it: &World| {
            is_complete(bounds, &it.env) && it.env.faults_left == bounds.faults
        }),
    ];
    if bounds.faults > 0 {
        properties.extend([
            Property::sometimes(
                "the move completes after all faults",
                |Cluster(bounds), it: &World| {
                    is_complete(bounds, &it.env) && it.env.faults_left == 0
                },
            ),
            Property::sometimes("the disk moves off a stopped machine", |_, it: &World| {
                let [from, to] = Disk::X.route();
                it.env.is_mounted(to) && it.env.api.is_in_use(from)
            }),
        ]);
    }
    properties
}

/// No disk is on, or on its way to, two machines.
fn one_writer(env: &Environment) -> bool {
    Disk::ALL.iter().all(|disk| !disk.route().into_iter().all(|pair| may_get_disk(env, pair)))
}

/// No detach can take a disk from under a mount.
fn detach_in_order(env: &Environment) -> bool {
    env.pending().all(|request| match *request {
        Request::Detach { pair, only_if_stopped } => only_if_stopped || !env.is_mounted(pair),
        _ => true,
    })
}

/// A VolumeAttachment that lets kubelet mount gives the LUN at which the disk is.
fn publish_only_confirmed(env: &Environment) -> bool {
    let mut attached = Pair::ALL.into_iter().filter(|pair| env.api.is_attached(*pair));
    attached.all(|pair| env.cloud.lun(pair).is_some_and(|it| published_lun(env, pair) == Some(it)))
}

/// No other disk is at a LUN that a VolumeAttachment shows, even one that is being deleted.
fn lun_belongs_to_its_disk(env: &Environment) -> bool {
    Pair::ALL.into_iter().all(|pair| {
        let there = published_lun(env, pair).and_then(|lun| env.cloud.disk_at(pair.host, lun));
        there.is_none_or(|disk| disk == pair.disk)
    })
}

/// A VolumeAttachment with a finalizer records every disk that is on a machine, and every call that
/// can still take effect. No such call is reversed.
fn intent_first(env: &Environment) -> bool {
    Pair::ALL.into_iter().all(|pair| {
        let attachment = env.api.attachment(pair).filter(|it| it.finalizer);
        let machine = attachment.and_then(|it| it.record.as_ref()).map(|it| it.machine.as_str());
        let may_detach = is_pending(env, Call::Detach(pair));
        let needs_record = may_detach || may_get_disk(env, pair);
        let is_reversed = may_detach && is_pending(env, Call::Attach(pair));
        !is_reversed && (!needs_record || machine == Some(pair.host.name()))
    })
}

/// Whether nothing but a fault can happen.
fn is_at_rest(bounds: &Bounds, world: &World) -> bool {
    world.steps(bounds).iter().all(|step| matches!(step, Step::Crash | Step::PowerOff(_)))
}

fn is_complete(bounds: &Bounds, env: &Environment) -> bool {
    bounds.disks().iter().all(|disk| is_settled(*disk, env) && env.is_mounted(disk.route()[1]))
}

/// Whether the disk has left its first host, and is mounted on the second if that runs.
fn is_settled(disk: Disk, env: &Environment) -> bool {
    let [from, to] = disk.route();
    env.api.attachment(from).is_none() && (env.is_mounted(to) || env.cloud.is_off(to.host))
}

fn may_get_disk(env: &Environment, pair: Pair) -> bool {
    env.cloud.lun(pair).is_some() || is_pending(env, Call::Attach(pair))
}

fn is_pending(env: &Environment, call: Call) -> bool {
    env.pending().any(|request| request.call() == call)
}

fn published_lun(env: &Environment, pair: Pair) -> Option<&str> {
    env.api.attachment(pair)?.status.metadata.get(LUN_KEY).map(String::as_str)
}
