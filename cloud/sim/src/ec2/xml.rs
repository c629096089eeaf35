//! Replies, in EC2's XML.

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};

use super::{
    describe::{InstanceView, Page, VolumeView},
    error::Error,
    model::{Attachment, INSTANCE_STORE_TYPE, LARGEST_TYPE, Phase, ROOT_DEVICE},
};
use crate::Power;

const PROLOGUE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
const NAMESPACE: &str = "http://ec2.amazonaws.com/doc/2016-11-15/";
const REQUEST_ID: &str = "00000000-0000-4000-8000-000000000000";
const MEDIA_TYPE: &str = "text/xml;charset=UTF-8";

/// A run of sibling elements.
#[derive(Default)]
pub(super) struct Xml(String);

impl Xml {
    fn element(&mut self, name: &str, content: impl FnOnce(&mut Self)) -> &mut Self {
        self.0.extend(["<", name, ">"]);
        content(self);
        self.0.extend(["</", name, ">"]);
        self
    }

    fn text(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.element(name, |xml| {
            for character in value.to_string().chars() {
                match character {
                    '&' => xml.0.push_str("&amp;"),
                    '<' => xml.0.push_str("&lt;"),
                    '>' => xml.0.push_str("&gt;"),
                    plain => xml.0.push(plain),
                }
            }
        })
    }

    fn optional(&mut self, name: &str, value: Option<impl ToString>) -> &mut Self {
        match value {
            Some(value) => self.text(name, value),
            None => self,
        }
    }

    fn set<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T),
    ) -> &mut Self {
        self.element(name, |xml| {
            for item in items {
                xml.element("item", |xml| write(xml, item));
            }
        })
    }

    fn page<T>(name: &str, page: Page<T>, write: impl Fn(&mut Self, T)) -> Self {
        let mut xml = Self::default();
        xml.set(name, page.items, write).optional("nextToken", page.token);
        xml
    }

    pub(super) fn into_reply_to(self, action: &str) -> Response {
        let body = format!(
            "{PROLOGUE}<{action}Response xmlns=\"{NAMESPACE}\">\
             <requestId>{REQUEST_ID}</requestId>{}</{action}Response>",
            self.0
        );
        ([(CONTENT_TYPE, MEDIA_TYPE)], body).into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut error = Xml::default();
        error.text("Code", self.code).text("Message", self.message);
        let body = format!(
            "{PROLOGUE}<Response><Errors><Error>{}</Error></Errors>\
             <RequestID>{REQUEST_ID}</RequestID></Response>",
            error.0
        );
        (self.status, [(CONTENT_TYPE, MEDIA_TYPE)], body).into_response()
    }
}

pub(super) fn attachment(attachment: &Attachment) -> Xml {
    let mut xml = Xml::default();
    write_attachment(&mut xml, attachment);
    xml
}

fn write_attachment(xml: &mut Xml, attachment: &Attachment) {
    xml.text("instanceId", &attachment.instance)
        .text("device", &attachment.device)
        .text("status", attachment.phase.name());
    write_common_members(xml, attachment);
}

fn write_mapping(xml: &mut Xml, attachment: &Attachment) {
    // The instance's side has no `busy`.
    let phase = match attachment.phase {
        Phase::Busy => Phase::Detaching { forced: false },
        phase => phase,
    };
    xml.text("deviceName", &attachment.device).element("ebs", |xml| {
        write_common_members(xml.text("status", phase.name()), attachment);
    });
}

fn write_common_members(xml: &mut Xml, attachment: &Attachment) {
    xml.text("volumeId", &attachment.volume)
        .text("attachTime", format_args!("{:.3}", attachment.since))
        .text("deleteOnTermination", attachment.is_root())
        .optional("ebsCardIndex", attachment.card);
}

pub(super) fn instances(page: Page<InstanceView<'_>>) -> Xml {
    Xml::page("reservationSet", page, |xml, view| {
        xml.text("reservationId", view.instance.id().replacen('i', "r", 1)).set(
            "instancesSet",
            [view],
            write_instance,
        );
    })
}

fn write_instance(xml: &mut Xml, InstanceView { instance, status }: InstanceView<'_>) {
    let state = status.state;
    xml.text("instanceId", instance.id())
        .text("instanceType", instance.type_name())
        .element("instanceState", |xml| {
            xml.text("code", state.code()).text("name", state.name());
        })
        .element("placement", |xml| {
            xml.text("availabilityZone", &instance.zone);
        })
        .element("hibernationOptions", |xml| {
            xml.text("configured", state.power() == Power::Hibernated);
        })
        .text("rootDeviceType", "ebs")
        .text("rootDeviceName", ROOT_DEVICE)
        .set("blockDeviceMapping", &status.attachments, write_mapping);
    if let Some(reason) = state.reason() {
        xml.element("stateReason", |xml| {
            xml.text("code", reason).text("message", reason);
        });
    }
}

pub(super) fn volumes(page: Page<VolumeView<'_>>) -> Xml {
    Xml::page("volumeSet", page, |xml, view| {
        let shared = view.volume.multi_attach;
        xml.text("volumeId", view.id)
            .text("size", 8)
            .text("volumeType", if shared { "io2" } else { "gp3" })
            .text("availabilityZone", &view.volume.zone)
            .text("status", view.state())
            .text("multiAttachEnabled", shared)
            .text("encrypted", view.volume.kms_key.is_some())
            .optional("kmsKeyId", view.volume.kms_key.as_ref())
            .set("attachmentSet", view.attachments, write_attachment);
    })
}

pub(super) fn volume_statuses(page: Page<VolumeView<'_>>) -> Xml {
    Xml::page("volumeStatusSet", page, |xml, view| {
        let (initialization, progress) =
            if view.volume.initializing { ("initializing", 50) } else { ("completed", 100) };
        let details = [("io-enabled", "passed"), ("initialization-state", initialization)];
        xml.text("volumeId", view.id)
            .text("availabilityZone", &view.volume.zone)
            .element("volumeStatus", |xml| {
                xml.text("status", "ok").set("details", details, |xml, (name, status)| {
                    xml.text("name", name).text("status", status);
                });
            })
            .element("initializationStatusDetails", |xml| {
                xml.text("initializationType", "default").text("progress", progress);
            });
    })
}

/// Takes each type's name and its number of EBS cards.
pub(super) fn instance_types(types: Vec<(String, u64)>) -> Xml {
    let mut xml = Xml::default();
    xml.set("instanceTypeSet", types, |xml, (name, cards)| {
        xml.optional("hypervisor", (name == LARGEST_TYPE).then_some("nitro"));
        xml.text("instanceStorageSupported", name == INSTANCE_STORE_TYPE);
        xml.text("instanceType", name).element("ebsInfo", |xml| {
            xml.text("maximumEbsCards", cards);
        });
    });
    xml
}
