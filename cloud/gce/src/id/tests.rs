use proptest::prelude::*;
use url::Url;

use super::*;

const NAME: &str = "[a-z]([a-z0-9-]{0,20}[a-z0-9])?";
/// Mostly well formed, with what would mean something in a URL mixed in.
const ODD: &str = "(UNSPECIFIED|[a-c]{1,3}|[a-c]{0,2}[-.:/?#%@ A0é\\\\]{1,2}[a-c]{0,2})";

fn node() -> InstancePath {
    InstancePath::parse("projects/shop/zones/europe-west1-b/instances/node").unwrap()
}

fn stays_a_path(path: &str) -> bool {
    let url = Url::parse(&format!("https://compute.invalid/{path}")).unwrap();
    url.path()[1..] == *path && path.split('/').count() == 6
}

#[test]
fn open_parts_are_those_of_the_instance() {
    for (open, complete) in [
        ("UNSPECIFIED/zones/UNSPECIFIED", "shop/zones/europe-west1-b"),
        ("UNSPECIFIED/zones/us-east1-c", "shop/zones/us-east1-c"),
        ("1234/zones/us-east1-c", "shop/zones/us-east1-c"),
        ("other/regions/UNSPECIFIED", "other/regions/europe-west1"),
    ] {
        let handle = Handle::parse(&format!("projects/{open}/disks/data")).unwrap();
        assert!(DiskPath::parse(handle.id().as_str()).is_err());
        assert_eq!(handle.on(&node()).id().as_str(), format!("projects/{complete}/disks/data"));
    }
}

#[test]
fn a_regional_disk_has_a_device_name_of_its_own() {
    let device = |path| DiskPath::parse(path).unwrap().device();
    assert_eq!(device("projects/p/zones/us-east1-b/disks/data").as_str(), "data");
    assert_eq!(device("projects/p/regions/us-east1/disks/data").as_str(), "data_regional");
}

#[test]
fn a_refusal_names_its_cause() {
    let refusal = |handle| Handle::parse(handle).unwrap_err().0;
    assert!(refusal("projects/p/zones/multi-zone/disks/data").contains("multi-zone"));
    assert!(refusal("projects/+1234/zones/us-east1-b/disks/data").contains("PROJECT_ID"));
    assert!(refusal("projects/p/zones/us-east1-b/disks/Data").contains("lower case"));
    assert!("1234".parse::<Project>().unwrap_err().contains("number"));
    assert!(" Example.com:shop\n".parse::<Project>().is_ok());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_link_names_the_same_disk_as_its_handle(
        project in "(example\\.com:)?(projects|[a-z]{6})", kind in "zones|regions", name in NAME,
    ) {
        let handle = format!("projects/{project}/{kind}/us-east1-b/disks/{name}");
        let link = format!("https://www.googleapis.com/compute/v1/{handle}");
        let id = Handle::parse(&handle).unwrap().on(&node()).id();
        prop_assert_eq!(id.as_str(), &handle);
        prop_assert_eq!(DiskPath::from_link(&link).map(|disk| disk.id()), Some(id));
    }

    #[test]
    fn whatever_parses_is_text_in_a_url(project in ODD, zone in ODD, name in ODD) {
        if let Ok(handle) = Handle::parse(&format!("projects/{project}/zones/{zone}/disks/{name}")) {
            let disk = DiskPath::parse(handle.on(&node()).id().as_str()).unwrap();
            prop_assert!(stays_a_path(&disk.to_string()));
        }
        let instance = format!("projects/{project}/zones/{zone}/instances/{name}");
        if let Ok(parsed) = InstancePath::parse(&instance) {
            prop_assert_eq!(parsed.to_string(), instance.clone());
            prop_assert!(stays_a_path(&instance));
        }
    }

    #[test]
    fn other_text_is_refused(text in ".{0,80}") {
        prop_assert!(Handle::parse(&text).is_err());
        prop_assert!(InstancePath::from_link(&text).is_none());
    }
}
