//! ARM resource IDs. They come from outside and end up in URLs, so they are parsed strictly; ARM
//! ignores letter case, so they are kept in lower case.

use std::fmt;

use berth_state::{DiskId, MachineId};

const LONGEST_NAME: usize = 90;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ResourceGroup {
    pub(crate) subscription: String,
    pub(crate) name: String,
}

/// What one listing covers: a uniform scale set, or the other VMs of a resource group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Pool {
    pub(crate) group: ResourceGroup,
    pub(crate) scale_set: Option<String>,
}

/// The members of a flexible scale set are addressed like standalone VMs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct VmPath {
    pub(crate) pool: Pool,
    /// In a uniform scale set, the instance ID.
    pub(crate) name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DiskPath {
    pub(crate) group: ResourceGroup,
    pub(crate) name: String,
}

impl VmPath {
    pub(crate) fn parse(id: &str) -> Option<Self> {
        let id = lower_case(id);
        let (group, rest) = split(&id)?;
        let (scale_set, name) = match rest[..] {
            ["virtualmachines", name] => (None, name),
            ["virtualmachinescalesets", set, "virtualmachines", name] => {
                // A disk's `managedBy` puts the scale set's name before the instance ID.
                let instance = name.strip_prefix(&format!("{set}_")).unwrap_or(name);
                let number: u64 = instance.parse().ok()?;
                (number.to_string() == instance).then_some((Some(set.to_owned()), instance))?
            }
            _ => return None,
        };
        Some(Self { pool: Pool { group, scale_set }, name: name.to_owned() })
    }

    /// The standalone VM of this name in the group.
    pub(crate) fn standalone(group: &ResourceGroup, name: &str) -> Option<Self> {
        let pool = Pool { group: group.clone(), scale_set: None };
        is_name(name).then(|| Self { pool, name: lower_case(name) })
    }

    /// A placeholder for a node whose VM is unknown. No real VM has a bracket in its name.
    pub(crate) fn stand_in(group: &ResourceGroup, node: &str) -> Option<Self> {
        let node: String = node.chars().take(LONGEST_NAME - 2).collect();
        Self::standalone(group, &format!("({node})"))
    }

    pub(crate) fn is_stand_in(&self) -> bool {
        self.name.starts_with('(')
    }

    pub(crate) fn id(&self) -> MachineId {
        MachineId::new(self.to_string())
    }
}

impl DiskPath {
    pub(crate) fn parse(id: &str) -> Option<Self> {
        let id = lower_case(id);
        let (group, rest) = split(&id)?;
        let ["disks", name] = rest[..] else {
            return None;
        };
        let name = name.to_owned();
        Some(Self { group, name })
    }

    pub(crate) fn id(&self) -> DiskId {
        DiskId::new(self.to_string())
    }
}

/// The ID of whatever holds a disk. One in a form that is not known here still counts as a holder.
pub(crate) fn holder(managed_by: &str) -> MachineId {
    VmPath::parse(managed_by).map_or_else(|| MachineId::new(lower_case(managed_by)), |vm| vm.id())
}

/// Letter by letter, since `str::to_lowercase` converts a sigma differently at the end of a word.
fn lower_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().flat_map(char::to_lowercase).collect()
}

/// The resource group, and the segments after `Microsoft.Compute`.
fn split(id: &str) -> Option<(ResourceGroup, Vec<&str>)> {
    let (subscription, rest) = id.strip_prefix("/subscriptions/")?.split_once('/')?;
    let (name, rest) = rest.strip_prefix("resourcegroups/")?.split_once('/')?;
    let rest = rest.strip_prefix("providers/microsoft.compute/")?;
    let valid = is_guid(subscription) && is_name(name) && rest.split('/').all(is_name);
    valid.then(|| {
        let group = ResourceGroup { subscription: subscription.to_owned(), name: name.to_owned() };
        (group, rest.split('/').collect())
    })
}

fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// No name ends in a period, which also keeps `..` out of URLs.
fn is_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.chars().count())
        && text.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c))
        && !text.ends_with('.')
}

impl ResourceGroup {
    pub(crate) fn new(subscription: &str, name: &str) -> Option<Self> {
        let group = || Self { subscription: lower_case(subscription), name: lower_case(name) };
        (is_guid(subscription) && is_name(name)).then(group)
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, rest: fmt::Arguments<'_>) -> fmt::Result {
        let Self { subscription, name } = self;
        write!(f, "/subscriptions/{subscription}/resourcegroups/{name}")?;
        write!(f, "/providers/microsoft.compute/{rest}")
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.scale_set {
            None => self.group.write(f, format_args!("virtualmachines")),
            Some(set) => {
                let rest = format_args!("virtualmachinescalesets/{set}/virtualmachines");
                self.group.write(f, rest)
            }
        }
    }
}

impl fmt::Display for VmPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.name)
    }
}

impl fmt::Display for DiskPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.group.write(f, format_args!("disks/{}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{COMPUTE, seeded};

    #[test]
    fn a_uniform_holder_is_the_machine_of_its_provider_id() {
        let set = format!("{COMPUTE}/virtualMachineScaleSets/Pool_1/virtualMachines");
        let vm = VmPath::parse(&format!("{set}/12")).unwrap();
        assert_eq!(holder(&format!("{set}/POOL_1_12")), vm.id());
        assert_ne!(holder(&format!("{set}/other_12")), vm.id());
    }

    #[test]
    fn an_instance_has_one_canonical_id() {
        for instance in ["012", "+12", "-1", "a", ""] {
            let id = format!("{COMPUTE}/virtualMachineScaleSets/s/virtualMachines/{instance}");
            assert_eq!(VmPath::parse(&id), None, "{instance}");
        }
    }

    #[test]
    fn a_name_cannot_steer_the_url() {
        for name in ["..", ".", "a/b", "a?b", "a#b", "%2e", "a\\b", "a b", "a/", ""] {
            let id = format!("{COMPUTE}/disks/{name}");
            assert_eq!(DiskPath::parse(&id), None, "{name}");
        }
    }

    #[test]
    fn other_resources_are_neither_disks_nor_machines() {
        let snapshot = format!("{COMPUTE}/snapshots/a");
        assert_eq!(DiskPath::parse(&snapshot), None);
        assert_eq!(VmPath::parse(&snapshot), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn letter_case_does_not_matter(name in "[a-zé0-9_().-]{0,20}[a-z0-9]") {
            let id = format!("{COMPUTE}/disks/{name}");
            let disk = DiskPath::parse(&id.to_uppercase()).unwrap();
            prop_assert_eq!(disk.to_string(), id.to_lowercase());
        }

        #[test]
        fn what_parses_is_canonical_and_safe_in_a_url(
            kind in "(disks|virtualMachines|virtualMachineScaleSets/s/virtualMachines)",
            name in "[s_0-9./?%]{0,4}|\\PC{0,4}",
        ) {
            let id = format!("{COMPUTE}/{kind}/{name}");
            if let Some(vm) = VmPath::parse(&id) {
                prop_assert!(!vm.name.contains(['/', '?', '#', '%', '\\']));
                prop_assert_eq!(VmPath::parse(&vm.to_string()), Some(vm));
            }
            if let Some(disk) = DiskPath::parse(&id) {
                prop_assert!(!disk.name.contains(['/', '?', '#', '%', '\\']));
                prop_assert_eq!(DiskPath::parse(&disk.to_string()), Some(disk));
            }
        }
    }
}
