//! Berth's requests to the API server, and what can happen to them on the way.

use std::time::Duration;

use berth_state::*;

use super::Message;
use crate::*;

/// The API server gives a request up after this long, so none takes effect later.
const REQUEST_TIMEOUT: Duration = seconds(10);
const LATENCY: Duration = millis(10);

pub(super) fn broken_connection() -> Failure {
    Failure::new("the connection broke")
}

impl World {
    pub(super) fn send_attachment_request(
        &mut self,
        name: AttachmentName,
        request: AttachmentRequest,
    ) {
        let key = name.clone();
        self.send(
            move |world| world.serve_attachment(&key, request),
            || Reply::Failed(broken_connection()),
            move |reply| Event::AttachmentReply(name, reply),
        );
    }

    pub(super) fn send_node_request(&mut self, name: NodeName, request: NodeRequest) {
        let key = name.clone();
        self.send(
            move |world| world.serve_node(&key, request),
            || Reply::Failed(broken_connection()),
            move |reply| Event::NodeReply(name, reply),
        );
    }

    pub(super) fn send_pv_request(&mut self, name: PvName, uid: Uid, present: bool) {
        let key = name.clone();
        self.send(
            move |world| world.serve_pv(&key, &uid, present),
            || Reply::Failed(broken_connection()),
            move |reply| Event::PvReply(name, reply),
        );
    }

    pub(super) fn send<R: 'static, M: Into<Message>>(
        &mut self,
        serve: impl FnOnce(&mut Self) -> R + 'static,
        failed: fn() -> R,
        event: impl FnOnce(R) -> M + 'static,
    ) {
        let term = self.process.term;
        if self.strikes(Fault::RefusedRequest) {
            return self.answer(term, self.faults.queueing + LATENCY, event(failed()));
        }
        if self.strikes(Fault::LateWrite) {
            self.soon(REQUEST_TIMEOUT, |world| drop(serve(world)));
            return self.answer(term, LATENCY, event(failed()));
        }
        self.soon(LATENCY, move |world| {
            let reply = serve(world);
            let reply = if world.strikes(Fault::LostReply) { failed() } else { reply };
            let longest = if world.strikes(Fault::LateReply) { REQUEST_TIMEOUT } else { LATENCY };
            let delay = world.up_to(longest);
            world.answer(term, delay, event(reply));
        });
    }

    fn serve_attachment(
        &mut self,
        name: &AttachmentName,
        request: AttachmentRequest,
    ) -> Reply<AttachmentName, Attachment> {
        use AttachmentRequest::*;
        let current = self.api.attachments.revision(name);
        match (&request, current) {
            (Read, _) | (Create { .. }, None) => {}
            (Create { .. }, Some(_)) => return Reply::Conflict,
            (_, None) => return Reply::Gone,
            (
                Bind { at, .. } | SetStatus { at, .. } | Delete { at } | RemoveFinalizer { at, .. },
                _,
            ) => {
                if current != Some(at) {
                    return Reply::Conflict;
                }
            }
        }
        self.check_attachment_write(name, &request);
        let bind = |attachment: &mut Attachment, record: Record, add_finalizer| {
            attachment.finalizer |= add_finalizer;
            attachment.node_id = Some(record.node_id.clone());
            attachment.record = Some(record);
        };
        let api = &mut self.api;
        match request {
            Read => {}
            Create { driver, node, source, record } => {
                let mut attachment = api.new_attachment(driver, node, source);
                if let Some(record) = record {
                    bind(&mut attachment, record, true);
                }
                api.attachments.create(name.clone(), attachment);
            }
            Bind { record, add_finalizer, .. } => {
                api.attachments.edit(name, |it| bind(it, record, add_finalizer));
            }
            SetStatus { status, .. } => api.attachments.edit(name, |it| it.status = status),
            Delete { .. } => api.delete_attachment(name),
            RemoveFinalizer { .. } => api.release_attachment(name),
        }
        api.attachments.read(name)
    }

    fn serve_node(&mut self, name: &NodeName, request: NodeRequest) -> Reply<NodeName, Node> {
        let nodes = &mut self.api.nodes;
        let Some(current) = nodes.revision(name) else { return Reply::Gone };
        match request {
            NodeRequest::Read => {}
            NodeRequest::SetAttached { uid, version, volumes }
                if uid == current.uid && version.is_none_or(|it| it == current.version) =>
            {
                nodes.edit(name, |node| node.attached = volumes);
            }
            NodeRequest::SetFence { at, fenced } if at == *current => {
                self.api.set_fence(name, fenced.then(|| self.recovery.lease.clone()));
            }
            _ => return Reply::Conflict,
        }
        self.api.nodes.read(name)
    }

    fn serve_pv(
        &mut self,
        name: &PvName,
        uid: &Uid,
        present: bool,
    ) -> Reply<PvName, PersistentVolume> {
        let pvs = &mut self.api.pvs;
        let (Some(pv), Some(current)) = (pvs.get(name), pvs.revision(name)) else {
            return Reply::Gone;
        };
        match (current.uid == *uid, pv.deleting, present) {
            (false, ..) => return Reply::Conflict,
            (true, true, true) => return Reply::Failed(Failure::new("it is being deleted")),
            (true, true, false) => pvs.remove(name),
            (true, false, _) => pvs.edit(name, |pv| pv.finalizer = present),
        }
        pvs.read(name)
    }
}
