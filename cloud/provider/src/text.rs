//! Reads configuration files in the encodings that common editors save.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// A kubeconfig with a thousand clusters and embedded certificates is about half of this.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{0} is larger than the limit of {limit} MiB", limit = MAX_FILE_BYTES >> 20)]
    TooLarge(PathBuf),
    #[error("{0} is not text; save it as UTF-8")]
    NotText(PathBuf),
}

/// The text of a UTF-8, UTF-16 or Windows-1252 file, without a BOM and with `\n` line ends.
pub fn read(path: &Path) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| TextError::Unreadable { path: path.into(), cause })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(TextError::TooLarge(path.into()));
    }
    decode(&bytes).ok_or_else(|| TextError::NotText(path.into()))
}

/// Like [`read`], for bytes from elsewhere. `None` if they are not text.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (encoding, bom_length) = Encoding::for_bom(bytes).unwrap_or_else(|| (guess(bytes), 0));
    let text =
        encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_length..])?;
    (!text.contains('\0')).then(|| text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// JSON and YAML start with an ASCII character, so a zero byte in it means UTF-16.
fn guess(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [0, ..] => UTF_16BE,
        [_, 0, ..] => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_way_of_saving_reads_alike(text in "[ -~][\n -~é€😀]{0,40}", bom: bool, crlf: bool) {
            let saved = if crlf { text.replace('\n', "\r\n") } else { text.clone() };
            let saved = if bom { format!("\u{feff}{saved}") } else { saved };
            let little = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [saved.into_bytes(), little, big] {
                prop_assert_eq!(decode(&bytes), Some(text.clone()));
            }
        }

        #[test]
        fn any_bytes_give_clean_text_or_none(bytes: Vec<u8>) {
            prop_assert!(decode(&bytes).is_none_or(|text| !text.contains(['\0', '\r'])));
        }
    }

    #[test]
    fn a_windows_1252_comment_does_not_spoil_the_file() {
        assert_eq!(decode(b"# caf\xe9").as_deref(), Some("# café"));
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        assert!(matches!(read(file.path()), Err(TextError::TooLarge(_))));
    }
}
