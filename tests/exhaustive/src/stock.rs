//! The stock attach/detach controller, for `attacher` mode. It always reads the present state.

use berth_state::Time;

use crate::api::Api;
use crate::names::Pair;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StockWrite {
    Create,
    List,
    Withdraw,
    Delete,
}

impl StockWrite {
    pub(crate) fn due(pair: Pair, api: &Api) -> Option<Self> {
        let (attachment, is_listed) = (api.attachment(pair), api.is_listed(pair));
        if api.has_pod(pair) {
            if pair.disk.route().iter().all(|it| api.attachment(*it).is_none()) {
                return Some(Self::Create);
            }
            (api.is_attached(pair) && !is_listed).then_some(Self::List)
        } else if api.is_in_use(pair) && attachment.is_some() {
            None
        } else if is_listed {
            Some(Self::Withdraw)
        } else {
            attachment.filter(|it| it.deleted.is_none()).map(|_| Self::Delete)
        }
    }

    pub(crate) fn apply(self, pair: Pair, api: &mut Api, now: Time) {
        let (node, volume) = (pair.host.node(), pair.disk.volume());
        match self {
            Self::Create => api.create_attachment(pair, None),
            Self::List => {
                api.nodes.edit(node, |it| it.attached.extend([(volume.clone(), "".into())]))
            }
            Self::Withdraw => api.nodes.edit(node, |it| drop(it.attached.remove(volume))),
            Self::Delete => api.delete_attachment(pair, now),
        }
    }
}
