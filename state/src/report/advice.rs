//! The commands that heal a dead mount.

use crate::model::{AttachmentName, NamespacedName, NodeName, Note, Notice, PodRef, Subject};
use crate::world::World;

const MAX_EVENT_BYTES: usize = 1024;

/// The commands that give a volume's pods a new mount, whoever owns them. The cordon keeps a new
/// pod away until the volume has left `volumesInUse`, which is when its VolumeAttachment can go.
pub fn remount_commands<'a>(
    node: &NodeName,
    attachment: &AttachmentName,
    pods: impl IntoIterator<Item = &'a NamespacedName>,
) -> Vec<String> {
    let delete =
        |pod: &NamespacedName| format!("kubectl delete pod {} -n {}", pod.name, pod.namespace);
    let mut commands = vec![format!("kubectl cordon {node}")];
    commands.extend(pods.into_iter().map(delete));
    commands.push(format!("kubectl wait --for=delete volumeattachment/{attachment} --timeout=10m"));
    commands.push(format!("kubectl uncordon {node}"));
    commands
}

pub(crate) fn message(world: &World, Notice { subject, note }: &Notice) -> String {
    let (Subject::Pod(pod), Note::RestartNeeded { volume }) = (subject, note) else {
        return note.to_string();
    };
    let whole = commands_for(world, pod, volume).map(|it| format!("{note}: {}", it.join(" && ")));
    // Commands that were cut short could leave the node cordoned.
    whole.filter(|text| text.len() <= MAX_EVENT_BYTES).unwrap_or_else(|| {
        format!(
            "{note}. For the commands: berth explain pod/{} -n {}",
            pod.name.name, pod.name.namespace
        )
    })
}

fn commands_for(world: &World, pod: &PodRef, volume: &str) -> Option<Vec<String>> {
    let node = &world.desired.resolution(&pod.name)?.node;
    let (key, pair) = world.pairs.on_node(node).find(|(key, pair)| {
        pair.title() == volume && world.desired.wants(key).iter().any(|it| it.pod == *pod)
    })?;
    let pods = world.desired.wants(key).iter().map(|want| &want.pod.name);
    Some(remount_commands(node, pair.attachment_name()?, pods))
}
