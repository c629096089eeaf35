//! Finds the stock programs by their pods.

use berth_state::{DriverName, Pod};
use serde_json::Value;

use super::api::{Api, Error};
use super::raw::{self, Selector, items, name_of, text};
use super::slim::Kind;

const MANAGER: &str = "kube-controller-manager";
const CONTROLLER_NAMES: [&str; 2] = ["persistentvolume-attach-detach-controller", "attachdetach"];

/// The stock attach/detach controller.
pub(crate) enum StockController {
    /// In these controller managers.
    On(Vec<String>),
    Off,
    /// In these controller managers, every other controller is off too.
    OffWithAllOthers(Vec<String>),
    /// A managed control plane shows no pods.
    Hidden,
}

/// What a controller manager's `--controllers` leaves on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Enabled {
    AttachDetach,
    OnlyOthers,
    Nothing,
}

/// A pod with a driver's stock attacher.
pub(crate) struct Attacher {
    pub namespace: String,
    pub pod: String,
    pub takes_lease: bool,
}

pub(crate) async fn controller(api: &Api) -> Result<StockController, Error> {
    let manager = |pod: Value| {
        let others = containers(&pod).filter(|it| it["name"] != "berth");
        is_manager(&pod).then(|| (name_of(&pod).to_owned(), enabled(others.flat_map(arguments))))
    };
    let managers = raw::list(api, &raw::pods_in("kube-system"), Selector::All, manager).await?;
    let with = |wanted| -> Vec<_> {
        managers.iter().filter(|(_, it)| *it == wanted).map(|(name, _)| name.clone()).collect()
    };
    Ok(match (with(Enabled::Nothing), with(Enabled::AttachDetach)) {
        _ if managers.is_empty() => StockController::Hidden,
        (idle, _) if !idle.is_empty() => StockController::OffWithAllOthers(idle),
        (_, running) if !running.is_empty() => StockController::On(running),
        _ => StockController::Off,
    })
}

/// Each installer labels it in its own way. A name alone counts only for a static pod, since an
/// exporter of its metrics may be named after it.
fn is_manager(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    let is_static = items(&metadata["ownerReferences"]).all(|owner| owner["kind"] == "Node");
    let runs_it = |container: &Value| {
        container["name"] == MANAGER
            || text(&container["command"][0]).rsplit('/').next() == Some(MANAGER)
    };
    ["component", "k8s-app"].iter().any(|label| metadata["labels"][label] == MANAGER)
        || (is_static && name_of(pod).starts_with(MANAGER))
        || containers(pod).any(runs_it)
}

/// Repeated flags add up, the first entry that names a controller decides, and only `*` turns on
/// those that are not named.
fn enabled<'a>(arguments: impl Iterator<Item = &'a str>) -> Enabled {
    let words = words(arguments);
    let entries: Vec<_> = words
        .iter()
        .zip(words.iter().skip(1))
        .filter(|(flag, _)| **flag == "--controllers")
        .flat_map(|(_, list)| list.split(','))
        .collect();
    let named =
        entries.iter().find(|entry| CONTROLLER_NAMES.contains(&entry.trim_start_matches('-')));
    if named.map_or(entries.is_empty() || entries.contains(&"*"), |entry| !entry.starts_with('-')) {
        Enabled::AttachDetach
    } else if entries.iter().all(|entry| entry.starts_with('-')) {
        Enabled::Nothing
    } else {
        Enabled::OnlyOthers
    }
}

/// In every namespace. An attacher learns its driver's name over a socket, so only the names of the
/// pod and its namespace hint at it.
pub(crate) async fn attachers(api: &Api, driver: &DriverName) -> Result<Vec<Attacher>, Error> {
    let attacher = |pod: Value| {
        let container = containers(&pod).find(|it| text(&it["name"]).contains("attacher"))?;
        let words = words(arguments(container));
        let flag = words.iter().rposition(|word| word.trim_start_matches('-') == "leader-election");
        let takes_lease = flag.is_some_and(|index| words.get(index + 1) != Some(&"false"));
        let (namespace, pod) = (text(&pod["metadata"]["namespace"]), name_of(&pod));
        let is_of_driver = [pod, namespace].iter().any(|name| hints_at(name, driver));
        is_of_driver.then(|| Attacher { namespace: namespace.into(), pod: pod.into(), takes_lease })
    };
    raw::list(api, Pod::PATH, Selector::All, attacher).await
}

/// As `ebs` in `ebs-csi-controller`, `azuredisk` and `hostpathplugin` do, and `openebs` does not.
fn hints_at(name: &str, driver: &DriverName) -> bool {
    let mut labels = driver.as_str().split('.').filter(|label| *label != "csi");
    let (kind, maker) = (labels.next().unwrap_or_default(), labels.next().unwrap_or_default());
    let forms = [kind.to_owned(), format!("{maker}{kind}"), format!("{kind}plugin")];
    name.split('-').any(|word| forms.iter().any(|form| form == word))
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["containers"])
}

fn arguments(container: &Value) -> impl Iterator<Item = &str> {
    items(&container["command"]).chain(items(&container["args"])).map(text)
}

/// An argument may be a whole command line for a shell.
fn words<'a>(arguments: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let words = arguments.flat_map(|argument| argument.split([' ', '\t', '\n', '=', '"', '\'']));
    words.map(|word| word.trim_start_matches('\\')).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::Enabled::{self, AttachDetach, Nothing, OnlyOthers};

    fn enabled(arguments: &[&str]) -> Enabled {
        super::enabled(arguments.iter().copied())
    }

    #[test]
    fn a_pod_is_a_drivers_only_if_a_whole_word_of_its_name_says_so() {
        for (name, driver, expected) in [
            ("ebs-csi-controller-0", "ebs.csi.aws.com", true),
            ("csi-azuredisk-controller-0", "disk.csi.azure.com", true),
            ("csi-gce-pd-controller-0", "pd.csi.storage.gke.io", true),
            ("csi-hostpathplugin-0", "hostpath.csi.k8s.io", true),
            ("openebs-cstor-csi-controller-0", "ebs.csi.aws.com", false),
            ("updater-0", "pd.csi.storage.gke.io", false),
            ("ebs-csi-controller-0", "csi.vsphere.vmware.com", false),
        ] {
            assert_eq!(super::hints_at(name, &driver.into()), expected, "{name}");
        }
    }

    #[test]
    fn the_controllers_flag_reads_as_the_controller_manager_reads_it() {
        let off = "--controllers=-persistentvolume-attach-detach-controller";
        assert_eq!(enabled(&[]), AttachDetach);
        assert_eq!(enabled(&["--controllers=*,tokencleaner"]), AttachDetach);
        assert_eq!(enabled(&["--controllers=attachdetach"]), AttachDetach);
        assert_eq!(enabled(&["--controllers=*", off]), OnlyOthers);
        assert_eq!(enabled(&["--controllers=*,-attachdetach"]), OnlyOthers);
        assert_eq!(enabled(&["--controllers=tokencleaner"]), OnlyOthers);
        assert_eq!(enabled(&[off]), Nothing);
        assert_eq!(enabled(&["--controllers=-tokencleaner"]), Nothing);
    }

    #[test]
    fn the_controllers_flag_is_found_in_two_words_and_behind_a_shell() {
        let in_a_shell = |flag| enabled(&["sh", "-c", &format!("exec manager {flag} --v=2")]);
        assert_eq!(enabled(&["--controllers", "*,-attachdetach"]), OnlyOthers);
        assert_eq!(in_a_shell("--controllers='*,-attachdetach'"), OnlyOthers);
        assert_eq!(in_a_shell("--controllers='*'"), AttachDetach);
        assert_eq!(in_a_shell(r"--controllers=\*,tokencleaner"), AttachDetach);
        assert_eq!(in_a_shell("\\\n\t--controllers=*,-attachdetach"), OnlyOthers);
    }
}
