//! Request IDs that say which device they are about.
//!
//! An operation names its instance but not its disk. It does repeat the ID of its request, so a
//! mark in that ID lets any later process tell which operations it has to wait for.

use berth_state::Device;
use sha2::{Digest, Sha256};
use uuid::Uuid;

/// Later versions must recognize these, so the layout is fixed.
const BERTHS_MARK: [u8; 4] = *b"brth";

/// A version 4 UUID with 74 random bits, since the cloud ignores a request whose ID it has seen.
pub(super) fn new(device: &Device) -> Uuid {
    let mut bytes = Uuid::new_v4().into_bytes();
    bytes[..4].copy_from_slice(&BERTHS_MARK);
    bytes[4..6].copy_from_slice(&digest(device));
    Uuid::from_bytes(bytes)
}

/// Whether Berth made this ID for another device. Another client's ID may be about any device.
pub(super) fn rules_out(id: &str, device: &Device) -> bool {
    Uuid::try_parse(id).is_ok_and(|id| {
        let bytes = id.as_bytes();
        bytes[..4] == BERTHS_MARK && bytes[4..6] != digest(device)
    })
}

fn digest(device: &Device) -> [u8; 2] {
    let digest = Sha256::digest(device.as_str());
    [digest[0], digest[1]]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_id_is_new_and_rules_out_only_other_devices() {
        let (data, logs) = (Device::new("data"), Device::new("logs"));
        let id = new(&data);
        assert_ne!(id, new(&data));
        assert_eq!(id.get_version_num(), 4);
        assert!(id.to_string().starts_with("62727468-3a6e-"));
        assert!(rules_out(&id.to_string(), &logs));
        assert!(!rules_out(&id.to_string(), &data));
    }

    #[test]
    fn a_foreign_id_rules_nothing_out() {
        for id in ["", "recreate-1", "0a1b2c3d-0000-4000-8000-0123456789ab"] {
            assert!(!rules_out(id, &"data".into()), "{id}");
        }
    }
}
