// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Percentages, times and rates, written as for `tc`.

use std::{fmt, ops::RangeInclusive, str::FromStr, time::Duration};

/// A probability, in parts per billion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chance(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay(pub Duration);

/// In bits per second. 0 is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(pub u64);

impl Chance {
    pub const CERTAIN: Self = Self(1_000_000_000);
}

/// Reads a decimal number and multiplies it by what `unit` makes of the rest. It may be 0, or
/// must be in `range`.
fn scaled(
    text: &str,
    unit: impl Fn(&str) -> Option<f64>,
    range: RangeInclusive<f64>,
) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.find(|letter: char| !letter.is_ascii_digit() && letter != '.');
    let (number, suffix) = text.split_at(digits.unwrap_or(text.len()));
    let value = number.parse::<f64>().ok()? * unit(suffix.trim_start())?;
    (value == 0.0 || range.contains(&value)).then_some(value.round() as u64)
}

impl FromStr for Chance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unit = |suffix: &str| ["", "%"].contains(&suffix).then_some(1e7);
        let parts = scaled(text, unit, 1.0..=1e9);
        parts
            .map(Self)
            .ok_or("expected a percentage up to 100, such as 3% or 0.01%")
    }
}

impl FromStr for Delay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unit = |suffix: &str| match suffix {
            "s" | "sec" | "secs" => Some(1e6),
            "ms" | "msec" | "msecs" => Some(1e3),
            "" | "us" | "usec" | "usecs" => Some(1.0),
            _ => None,
        };
        let delay = scaled(text, unit, 1.0..=60e6).map(Duration::from_micros);
        delay
            .map(Self)
            .ok_or("expected a time from 1us to 60s, such as 5ms")
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unit = |suffix: &str| {
            let (prefix, bits) = match suffix.strip_suffix("bps") {
                Some(prefix) => (prefix, 8.0),
                None if suffix.is_empty() => ("", 1.0),
                None => (suffix.strip_suffix("bit")?, 1.0),
            };
            let binary = prefix.strip_suffix('i').filter(|rest| !rest.is_empty());
            let power = ["", "k", "m", "g", "t"]
                .iter()
                .position(|own| *own == binary.unwrap_or(prefix))?;
            Some(bits * binary.map_or(1000f64, |_| 1024.0).powi(power as i32))
        };
        let rate = scaled(text, unit, 1e3..=1e13).map(Self);
        rate.ok_or("expected a rate from 1kbit to 10tbit, such as 8mbit; 1mbps counts bytes")
    }
}

impl fmt::Display for Chance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}%", self.0 as f64 / 1e7)
    }
}

/// Writes `value` in the greatest unit that divides it. Each is 1,000 times the one before.
fn write_whole(out: &mut fmt::Formatter<'_>, mut value: u64, mut units: &[&str]) -> fmt::Result {
    while units.len() > 1 && value > 0 && value % 1000 == 0 {
        (value, units) = (value / 1000, &units[1..]);
    }
    write!(out, "{value}{}", units[0])
}

impl fmt::Display for Delay {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_whole(out, self.0.as_micros() as u64, &["us", "ms", "s"])
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_whole(out, self.0, &["bit", "kbit", "mbit", "gbit"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reread<T: FromStr + fmt::Display>(text: &str) -> Option<String> {
        Some(text.parse::<T>().ok()?.to_string())
    }

    #[test]
    fn values_read_as_in_tc() {
        for (text, same) in [
            ("3%", "3%"),
            (" 3 ", "3%"),
            (".5%", "0.5%"),
            ("100%", "100%"),
        ] {
            assert_eq!(reread::<Chance>(text).as_deref(), Some(same));
        }
        for (text, same) in [
            ("5ms", "5ms"),
            ("1.5 Sec", "1500ms"),
            ("250", "250us"),
            ("0", "0us"),
        ] {
            assert_eq!(reread::<Delay>(text).as_deref(), Some(same));
        }
        for (text, same) in [
            ("8mbit", "8mbit"),
            ("1Gbit", "1gbit"),
            ("1MBps", "8mbit"),
            ("2kibit", "2048bit"),
            ("1KiBps", "8192bit"),
            ("64000", "64kbit"),
        ] {
            assert_eq!(reread::<Rate>(text).as_deref(), Some(same));
        }
    }

    #[test]
    fn other_values_are_refused() {
        for text in [
            "",
            "%",
            "101%",
            "-1%",
            "3ms",
            "1e1",
            "1,5%",
            "0.00000001%",
            "nan",
        ] {
            assert_eq!(reread::<Chance>(text), None, "{text}");
        }
        for text in ["61s", "5m", "0.1us", "5%", "ms", "1.2.3"] {
            assert_eq!(reread::<Delay>(text), None, "{text}");
        }
        for text in ["8m", "8mb", "999", "11tbit", "1000ibit", "8é"] {
            assert_eq!(reread::<Rate>(text), None, "{text}");
        }
    }
}
