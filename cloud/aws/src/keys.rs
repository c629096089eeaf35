//! The KMS keys of volumes. A dry run of `AttachVolume` does not test the rights on them.

use std::collections::BTreeSet;

use berth_provider::Caveat;
use berth_state::{DiskId, Reading};

use crate::api::Api;

const MOST_NAMED: usize = 10;
const ADVICE: &str = "Unless a key is the account's own aws/ebs, allow Berth kms:CreateGrant on it, as \
    docs/aws.md shows.";

pub(crate) async fn untested(api: &Api, disks: &[DiskId]) -> Option<Caveat> {
    let mut keys = BTreeSet::new();
    for (_, reading) in api.volumes(disks).await {
        match reading {
            Reading::Found(volume) => keys.extend(volume.kms_key),
            Reading::NotFound => {}
            Reading::Unknown(failure) => {
                let finding = format!("the volumes' KMS keys cannot be listed: {failure}");
                return Some(Caveat::new(finding, ADVICE));
            }
        }
    }
    let named: Vec<_> = keys.iter().take(MOST_NAMED).map(String::as_str).collect();
    let rest = match keys.len() - named.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let finding =
        format!("the rights on these KMS keys were not tested: {}{rest}", named.join(", "));
    (!keys.is_empty()).then(|| Caveat::new(finding, ADVICE))
}
