//! The Secret that a CSI driver needs for a publish and an unpublish. Only its name is ever stored.

use async_trait::async_trait;
use berth_provider::{SecretSource, Secrets};
use berth_state::{Attachment, AttachmentName, Failure, NamespacedName, Volume};

use super::api::{Api, Request};
use super::keys::PUBLISH_SECRET_ANNOTATION;
use super::requests::path_of;
use super::secrets;
use crate::cli::values::object_name;

/// `None` if the volume names none, or if its PersistentVolume was never seen.
pub(crate) fn name_for(volume: &Volume) -> Option<&NamespacedName> {
    volume.csi.as_ref()?.attributes.options()?.secret.as_ref()
}

pub(crate) struct PublishSecret {
    api: Api,
    name: Name,
}

enum Name {
    Known(Option<NamespacedName>),
    /// The PersistentVolume went before this process began, so only the annotation tells.
    StoredOn(AttachmentName),
}

impl PublishSecret {
    pub(crate) fn of(api: Api, call: Option<(&AttachmentName, &Volume)>) -> Self {
        let is_known =
            |it: &Volume| it.csi.as_ref().is_some_and(|it| it.attributes.access().is_some());
        let name = match call {
            Some((attachment, volume)) if !is_known(volume) => Name::StoredOn(attachment.clone()),
            _ => Name::Known(call.and_then(|(_, volume)| name_for(volume)).cloned()),
        };
        Self { api, name }
    }

    async fn stored_on(&self, name: &AttachmentName) -> Result<Option<NamespacedName>, Failure> {
        let body =
            self.api.call(Request::get(path_of::<Attachment>(name.as_str())), || true).await?;
        let attachment: serde_json::Value = serde_json::from_slice(&body).map_err(Failure::new)?;
        let stored = attachment["metadata"]["annotations"][PUBLISH_SECRET_ANNOTATION].as_str();
        let invalid = || {
            Failure::new(format!(
                "{PUBLISH_SECRET_ANNOTATION} is not NAMESPACE/NAME; correct or remove it"
            ))
        };
        stored.map(|text| parse(text).ok_or_else(invalid)).transpose()
    }
}

/// Rule 8: an annotation is untrusted.
fn parse(text: &str) -> Option<NamespacedName> {
    let (namespace, name) = text.split_once('/')?;
    Some(NamespacedName::new(&object_name(namespace).ok()?, &object_name(name).ok()?))
}

#[async_trait]
impl SecretSource for PublishSecret {
    async fn read(&self) -> Result<Secrets, Failure> {
        let name = match &self.name {
            Name::Known(name) => name.clone(),
            Name::StoredOn(attachment) => self.stored_on(attachment).await?,
        };
        match name {
            Some(name) => secrets::read_all(&self.api, &name).await,
            None => Ok(Secrets::default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_name_cannot_leave_its_place_in_a_url() {
        assert_eq!(parse("db/login"), Some(NamespacedName::new("db", "login")));
        for wrong in ["login", "db/", "../login", "db/a/b", "db/a?b"] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
