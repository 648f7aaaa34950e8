use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

/// What is wrong with the settings, and where, in the words of a policy file.
#[derive(Debug)]
pub(super) struct Error {
    /// Such as `per_key.every`, or empty at the top.
    place: String,
    problem: String,
}

impl Error {
    /// Notes, on the way out, that the error arose under the setting `name`.
    pub fn under(mut self, name: &str) -> Self {
        let dot = if self.place.is_empty() { "" } else { "." };
        self.place = format!("{name}{dot}{}", self.place);
        self
    }

    fn unknown(what: &str, name: &str, valid: &[&str]) -> Self {
        match valid.join("`, `") {
            valid if valid.is_empty() => {
                de::Error::custom(format_args!("unknown {what} `{name}`; there are none"))
            }
            valid => de::Error::custom(format_args!("unknown {what} `{name}`; the valid ones are `{valid}`")),
        }
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place.as_str() {
            "" => out.write_str(&self.problem),
            place => write!(out, "`{place}`: {}", self.problem),
        }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: Display>(problem: T) -> Self {
        Self { place: String::new(), problem: problem.to_string() }
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_value(found, expected)
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(flag) => flag.to_string(),
            Unexpected::Unsigned(number) => format!("the number {number}"),
            Unexpected::Signed(number) => format!("the number {number}"),
            // Printing it would add 20 KB to every policy.
            Unexpected::Float(_) => "a number with a decimal point".into(),
            Unexpected::Str(text) => format!("\"{text}\""),
            Unexpected::Seq => "a list".into(),
            Unexpected::Map => "a table".into(),
            Unexpected::Unit => "nothing".into(),
            Unexpected::Other(other) => other.into(),
            _ => "another kind of value".into(),
        };
        let expected = expected.to_string();
        let expected = match expected.as_str() {
            "u32" => "a whole number from 0 to 4294967295",
            "u64" | "usize" => "a whole number, 0 or more",
            "a nonzero u32" => "a whole number from 1 to 4294967295",
            "a nonzero u64" | "a nonzero usize" => "a whole number, 1 or more",
            "i32" | "i64" => "a whole number",
            "f32" | "f64" => "a number",
            "a sequence" => "a list",
            "a map" => "a table",
            other => other,
        };
        Self::custom(format_args!("expected {expected}, not {found}"))
    }

    fn unknown_variant(name: &str, valid: &'static [&'static str]) -> Self {
        Self::unknown("value", name, valid)
    }

    fn unknown_field(name: &str, valid: &'static [&'static str]) -> Self {
        Self::unknown("setting", name, valid)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format_args!("the setting `{name}` is required"))
    }
}
