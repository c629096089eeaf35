//! Finds the objects that a command line names.

use std::fmt;

use anyhow::{Context, bail};
use berth_state::{Attachment, NamespacedName, Node, NodeName, PersistentVolume, PvName};
use serde_json::Value;

use super::session::Session;
use crate::cli::{ObjectFlags, ObjectKind, Target};
use crate::cluster::api::{Error, escape};
use crate::cluster::raw::{self, Selector, items, name_of, text};
use crate::cluster::slim::Kind;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Object {
    Pod(NamespacedName),
    Claim(NamespacedName),
    Pv(PvName),
    Node(NodeName),
}

pub(super) enum Found {
    /// It need not exist.
    One(Object),
    /// With what chose them, as its kind and its name.
    Pods(&'static str, String, Vec<NamespacedName>),
}

pub(super) async fn find(session: &Session, flags: &ObjectFlags) -> anyhow::Result<Found> {
    let namespace = Some(session.namespace.as_str()).filter(|_| !flags.query.all_namespaces);
    let (kind, name) = match flags.target.target().map_err(anyhow::Error::msg)? {
        Target::Labels(labels) => {
            let pods = pods_with(session, namespace, &labels).await?;
            return Ok(Found::Pods("selector", labels, pods));
        }
        Target::Any(name) => (kind_of(session, namespace, &name).await, name),
        Target::Named(kind, name) => (kind, name),
    };
    let collection = collection(kind, namespace);
    let get = async || {
        let mut found = raw::find_all(&session.api, &collection, &name).await?;
        if found.len() > 1 {
            bail!("{} namespaces have an object called {name}; choose one with -n", found.len());
        }
        anyhow::Ok(found.pop())
    };
    let namespaced = async || {
        let found = if namespace.is_none() { get().await? } else { None };
        let namespace = found.as_ref().map_or(&*session.namespace, namespace_of);
        anyhow::Ok(NamespacedName::new(namespace, &name))
    };
    Ok(Found::One(match kind {
        ObjectKind::Pod => Object::Pod(namespaced().await?),
        ObjectKind::Claim => Object::Claim(namespaced().await?),
        ObjectKind::Pv => Object::Pv(PvName::new(&name)),
        ObjectKind::Node => Object::Node(NodeName::new(&name)),
        ObjectKind::Attachment => {
            let object =
                get().await?.with_context(|| format!("VolumeAttachment {name} does not exist"))?;
            let spec = &object["spec"];
            match spec["source"]["persistentVolumeName"].as_str() {
                Some(pv) => Object::Pv(PvName::new(pv)),
                None => Object::Node(NodeName::new(text(&spec["nodeName"]))),
            }
        }
        ObjectKind::Workload(_, resource) => {
            let kind = resource.trim_end_matches('s');
            let missing =
                || format!("{kind} {name} does not exist in namespace {}", session.namespace);
            let object = get().await?.with_context(missing)?;
            let labels = selector_text(&object["spec"]["selector"]);
            let pods = pods_with(session, Some(namespace_of(&object)), &labels).await?;
            return Ok(Found::Pods(kind, format!("{}/{name}", namespace_of(&object)), pods));
        }
    }))
}

/// The first kind that has an object of this name. A pod, if none has.
async fn kind_of(session: &Session, namespace: Option<&str>, name: &str) -> ObjectKind {
    use ObjectKind::{Attachment, Claim, Node, Pod, Pv};
    for kind in [Pod, Claim, Pv, Node, Attachment] {
        if let Ok(Some(_)) = raw::find(&session.api, &collection(kind, namespace), name).await {
            return kind;
        }
    }
    Pod
}

fn collection(kind: ObjectKind, namespace: Option<&str>) -> String {
    let namespace = namespace.map(|it| format!("/namespaces/{}", escape(it))).unwrap_or_default();
    match kind {
        ObjectKind::Pod => format!("/api/v1{namespace}/pods"),
        ObjectKind::Claim => format!("/api/v1{namespace}/persistentvolumeclaims"),
        ObjectKind::Workload(group, resource) => format!("/apis/{group}/v1{namespace}/{resource}"),
        ObjectKind::Pv => PersistentVolume::PATH.into(),
        ObjectKind::Node => Node::PATH.into(),
        ObjectKind::Attachment => Attachment::PATH.into(),
    }
}

async fn pods_with(
    session: &Session,
    namespace: Option<&str>,
    labels: &str,
) -> anyhow::Result<Vec<NamespacedName>> {
    let name = |pod: Value| Some(NamespacedName::new(namespace_of(&pod), name_of(&pod)));
    let pods = collection(ObjectKind::Pod, namespace);
    let pods = raw::list(&session.api, &pods, Selector::Labels(labels), name).await;
    pods.with_context(|| format!("cannot list the pods with the labels {labels}"))
}

fn namespace_of(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

fn selector_text(selector: &Value) -> String {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", text(value)));
    let expressions = items(&selector["matchExpressions"]).map(|it| {
        let (key, values) = (text(&it["key"]), Vec::from_iter(items(&it["values"]).map(text)));
        match text(&it["operator"]) {
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_ascii_lowercase(), values.join(",")),
        }
    });
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}

impl Found {
    pub(super) fn objects(&self) -> Vec<Object> {
        match self {
            Self::One(object) => vec![object.clone()],
            Self::Pods(.., pods) => pods.iter().cloned().map(Object::Pod).collect(),
        }
    }
}

impl Object {
    fn parts(&self) -> (ObjectKind, Option<&str>, &str) {
        match self {
            Self::Pod(it) => (ObjectKind::Pod, Some(&it.namespace), &it.name),
            Self::Claim(it) => (ObjectKind::Claim, Some(&it.namespace), &it.name),
            Self::Pv(it) => (ObjectKind::Pv, None, it.as_str()),
            Self::Node(it) => (ObjectKind::Node, None, it.as_str()),
        }
    }

    pub(super) fn path(&self) -> String {
        let (kind, namespace, name) = self.parts();
        format!("{}/{}", collection(kind, namespace), escape(name))
    }

    pub(super) async fn read(&self, session: &Session) -> Result<Option<Value>, Error> {
        let (kind, namespace, name) = self.parts();
        raw::find(&session.api, &collection(kind, namespace), name).await
    }

    /// The other namespaces that have one of this name, as far as the user may look.
    pub(super) async fn other_namespaces(&self, session: &Session) -> Vec<String> {
        let (kind, _, name) = self.parts();
        let all = raw::find_all(&session.api, &collection(kind, None), name).await;
        all.unwrap_or_default().iter().map(|it| namespace_of(it).to_owned()).collect()
    }

    pub(super) async fn events(&self, session: &Session) -> Result<Vec<Value>, Error> {
        let (_, namespace, name) = self.parts();
        let kind = match self {
            Self::Pod(_) => "Pod",
            Self::Claim(_) => "PersistentVolumeClaim",
            Self::Pv(_) => "PersistentVolume",
            Self::Node(_) => "Node",
        };
        let events =
            format!("/api/v1/namespaces/{}/events", escape(namespace.unwrap_or("default")));
        let fields =
            format!("involvedObject.kind={kind},{}", raw::field("involvedObject.name", name));
        raw::list(&session.api, &events, Selector::Fields(&fields), Some).await
    }

    /// The claims that a pod's object names, in its namespace.
    pub(super) fn claims_of(pod: &Value) -> Vec<NamespacedName> {
        let claim = |volume: &Value| {
            let owned = volume["ephemeral"]
                .is_object()
                .then(|| format!("{}-{}", name_of(pod), text(&volume["name"])));
            volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned).or(owned)
        };
        let names = items(&pod["spec"]["volumes"]).filter_map(claim);
        names.map(|name| NamespacedName::new(namespace_of(pod), &name)).collect()
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(name) => write!(f, "pod {name}"),
            Self::Claim(name) => write!(f, "claim {name}"),
            Self::Pv(name) => write!(f, "volume {name}"),
            Self::Node(name) => write!(f, "node {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_workloads_selector_is_written_as_a_query_takes_it() {
        let expressions = [
            json!({"key": "tier", "operator": "NotIn", "values": ["a", "b"]}),
            json!({"key": "old", "operator": "DoesNotExist"}),
        ];
        let selector = json!({"matchLabels": {"app": "pg"}, "matchExpressions": expressions});
        assert_eq!(super::selector_text(&selector), "app=pg,tier notin (a,b),!old");
    }
}
