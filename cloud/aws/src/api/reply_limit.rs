//! Bounds each reply before the SDK parses it.

use aws_sdk_ec2::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use aws_smithy_types::body::SdkBody;
use berth_provider::replies::{BodyReader, MAX_PAGE_BYTES, MAX_RESOURCE_BYTES};
use futures::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use xmlparser::{ElementEnd, Token, Tokenizer};

/// Enough for 200 instances, each with over 1,000 volumes, addresses and tags.
const MAX_ITEMS: usize = 250_000;
/// Instances are nested this deep in a reply. The SDK takes kilobytes for each, however short its XML.
const DEPTH_OF_RESOURCES: usize = 5;
/// 200 volumes with every attachment and tag that they can have.
const MAX_RESOURCES: usize = 15_000;

#[derive(Debug)]
pub(super) struct ReplyLimit {
    reader: BodyReader,
    bytes: usize,
}

impl ReplyLimit {
    pub(super) fn of_one_resource(reader: &BodyReader) -> Self {
        Self { reader: reader.clone(), bytes: MAX_RESOURCE_BYTES }
    }

    pub(super) fn of_a_page(reader: &BodyReader) -> Self {
        Self { reader: reader.clone(), bytes: MAX_PAGE_BYTES }
    }
}

impl Intercept for ReplyLimit {
    fn name(&self) -> &'static str {
        "ReplyLimit"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        let is_success = response.status().is_success();
        let limit = if is_success { self.bytes } else { MAX_RESOURCE_BYTES };
        let (reader, chunks) = (self.reader.clone(), response.take_body().into_data_stream());
        let whole = async move {
            let body = reader.read(chunks, limit).await.map_err(|error| error.to_string())?;
            check_items(&body)?;
            Ok::<_, BoxError>(Frame::data(body))
        };
        *response.body_mut() = SdkBody::from_body_1_x(StreamBody::new(stream::once(whole)));
        Ok(())
    }
}

/// What is not XML is left for the SDK to report. It uses this parser, and stops at the same place.
fn check_items(body: &[u8]) -> Result<(), &'static str> {
    let text = str::from_utf8(body).unwrap_or_default();
    let (mut depth, mut items, mut resources) = (0_usize, 0, 0);
    for token in Tokenizer::from(text).map_while(Result::ok) {
        match token {
            Token::ElementStart { local, .. } => {
                depth += 1;
                items += usize::from(local == "item");
                resources += usize::from(local == "item" && depth <= DEPTH_OF_RESOURCES);
            }
            Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. } => {
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
        if items > MAX_ITEMS || resources > MAX_RESOURCES {
            return Err("the reply has too many entries");
        }
    }
    Ok(())
}
