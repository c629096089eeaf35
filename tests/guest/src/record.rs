//! One line of a volume's records: `VOLUME NUMBER POD CHECKSUM`.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub volume: String,
    pub number: u64,
    /// The UID of the pod that wrote it. After a loss, the next pod writes the same numbers again,
    /// and only this tells its records from the lost ones.
    pub pod: String,
}

#[derive(Debug, PartialEq)]
pub struct DamagedRecord;

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = format!("{} {} {}", self.volume, self.number, self.pod);
        write!(f, "{fields} {:08x}", crc32fast::hash(fields.as_bytes()))
    }
}

impl FromStr for Record {
    type Err = DamagedRecord;

    fn from_str(line: &str) -> Result<Self, DamagedRecord> {
        let [volume, number, pod, _checksum] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err(DamagedRecord);
        };
        let number = number.parse().map_err(|_| DamagedRecord)?;
        let record = Self { volume: volume.into(), number, pod: pod.into() };
        (record.to_string() == line).then_some(record).ok_or(DamagedRecord)
    }
}

#[cfg(test)]
mod tests {
    use super::{DamagedRecord, Record};

    #[test]
    fn a_record_reads_back_unless_any_byte_of_it_changed() {
        let record = Record { volume: "data".into(), number: 41, pod: "6f1c".into() };
        let line = record.to_string();
        assert_eq!(line.parse(), Ok(record));
        for place in 0..line.len() {
            let mut damaged = line.clone().into_bytes();
            damaged[place] ^= 1;
            let damaged = String::from_utf8(damaged).unwrap();
            assert_eq!(damaged.parse::<Record>(), Err(DamagedRecord), "{damaged}");
        }
    }
}
