//! Values as operators write them.

use std::net::SocketAddr;

pub use tracer_report::options::duration;

/// `ADDRESS:PORT`, or `:PORT` for every address.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.split_once(':') {
        Some(("", port)) if !port.contains(':') => format!("[::]:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse()
        .map_err(|_| "expected an address such as 127.0.0.1:9847, or :9847".into())
}

/// A number of bytes, with a unit as Kubernetes writes it or without.
pub fn history_size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.strip_suffix('B').unwrap_or(unit) {
        "" => Some(1),
        "k" | "K" => Some(1000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(1 << 20),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    (digits.trim().parse::<u64>().ok().zip(unit))
        .and_then(|(number, unit)| number.checked_mul(unit))
        .filter(|size| *size >= 64 << 10)
        .ok_or_else(|| "expected a size of at least 64Ki, such as 32Mi or 1G".into())
}

/// `10`, `2.5` or `10%`.
pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).trim().parse();
    number
        .ok()
        .filter(|number: &f64| number.is_finite() && number.is_sign_positive())
        .ok_or_else(|| "expected a percentage of zero or more, such as 10 or 2.5%".into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn sizes_and_addresses_are_as_operators_write_them() {
        assert_eq!(history_size("32MiB"), Ok(32 << 20));
        assert_eq!(history_size("70000"), Ok(70_000));
        for text in ["", "1Ki", "-1Gi", "1.5Gi", "99999999999999G", "5 bananas"] {
            assert!(history_size(text).is_err(), "{text}");
        }
        assert_eq!(address(":80").unwrap().to_string(), "[::]:80");
        assert_eq!(address("localhost:0").unwrap().to_string(), "127.0.0.1:0");
        for text in ["", "80", "::1", ":http", "127.0.0.1:65536"] {
            assert!(address(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_have_units_or_are_seconds() {
        for (text, millis) in [("250ms", 250), ("2m30s", 150_000), ("1.5", 1500), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "soon", "-1s", "-1", "inf", "NaN", "1e18"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
