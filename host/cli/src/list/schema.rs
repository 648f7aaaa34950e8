//! Reads the JSON Schema of a policy's settings, as far as a table of them needs. References are not followed.

use serde_json::{Map, Value, json};

const MOST_SETTINGS: usize = 200;

pub struct Setting<'a> {
    /// Such as `overall.burst`.
    pub path: String,
    pub kind: String,
    pub default: Option<&'a Value>,
    pub required: bool,
    pub description: &'a str,
}

/// Each setting, followed by those inside it.
pub fn settings(schema: &Value) -> Vec<Setting<'_>> {
    let mut settings = Vec::new();
    collect(schema, "", &mut settings);
    settings
}

fn collect<'a>(table: &'a Value, prefix: &str, settings: &mut Vec<Setting<'a>>) {
    for (name, property) in table["properties"].as_object().into_iter().flatten() {
        if settings.len() == MOST_SETTINGS {
            return;
        }
        let (path, shape) = (format!("{prefix}{name}"), without_null(property));
        settings.push(Setting {
            path: path.clone(),
            kind: kind(shape),
            default: property.get("default").filter(|default| !default.is_null()),
            required: required(table).any(|required| required == name),
            description: property["description"].as_str().unwrap_or_default(),
        });
        collect(shape, &format!("{path}."), settings);
        collect(&shape["items"], &format!("{path}[]."), settings);
    }
}

/// A plausible value for each required setting, if there is any.
pub fn required_example(table: &Value) -> Option<Value> {
    let fields: Map<_, _> =
        required(table).map(|name| (name.into(), example(&table["properties"][name]))).collect();
    (!fields.is_empty()).then(|| fields.into())
}

fn example(property: &Value) -> Value {
    let shape = without_null(property);
    let given = property["examples"].get(0).or(property.get("default")).or(choices(shape).first().copied());
    given.cloned().unwrap_or_else(|| match type_name(shape) {
        "string" if is_duration(shape) => json!("1s"),
        "string" => json!("example"),
        "integer" | "number" => {
            let bound = |name| shape[name].as_f64().map(|bound| bound as i64);
            json!(10.min(bound("maximum").unwrap_or(i64::MAX)).max(bound("minimum").unwrap_or(i64::MIN)))
        }
        "boolean" => json!(false),
        "array" => json!([example(&shape["items"])]),
        _ => required_example(shape).unwrap_or_else(|| json!({})),
    })
}

fn kind(shape: &Value) -> String {
    let choices: Vec<_> = choices(shape).iter().map(|choice| choice.to_string()).collect();
    if !choices.is_empty() {
        return choices.join(" | ");
    }
    match type_name(shape) {
        "string" if is_duration(shape) => "duration".into(),
        "string" => "text".into(),
        "array" => format!("list of {}", kind(without_null(&shape["items"]))),
        "object" => "table".into(),
        other => other.into(),
    }
}

fn required(table: &Value) -> impl Iterator<Item = &str> {
    list(&table["required"]).filter_map(Value::as_str)
}

fn choices(shape: &Value) -> Vec<&Value> {
    let described =
        list(&shape["oneOf"]).flat_map(|case| case.get("const").into_iter().chain(list(&case["enum"])));
    list(&shape["enum"]).chain(described).filter(|choice| !choice.is_null()).collect()
}

fn type_name(shape: &Value) -> &str {
    let among_several = || list(&shape["type"]).filter_map(Value::as_str).find(|name| *name != "null");
    shape["type"].as_str().or_else(among_several).unwrap_or("any")
}

fn is_duration(shape: &Value) -> bool {
    shape["format"] == "span"
}

/// The schema of an optional value's content.
fn without_null(property: &Value) -> &Value {
    match property["anyOf"].as_array().map(Vec::as_slice) {
        Some([shape, null]) if null["type"] == "null" => shape,
        _ => property,
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Value {
        json!({
            "required": ["count", "per", "tiers"],
            "properties": {
                "count": { "type": "integer", "minimum": 1, "maximum": 5 },
                "mode": { "anyOf": [{ "oneOf": [{ "const": "a" }, { "enum": ["b"] }] }, { "type": "null" }] },
                "per": { "type": "string", "format": "span" },
                "tiers": { "type": "array", "items": {
                    "type": "object",
                    "required": ["name"],
                    "properties": { "name": { "type": ["string", "null"], "examples": ["gold"] } },
                } },
            },
        })
    }

    #[test]
    fn nested_and_optional_settings_are_listed_with_their_types() {
        let schema = schema();
        let rows: Vec<_> =
            settings(&schema).iter().map(|row| format!("{}: {}", row.path, row.kind)).collect();
        assert_eq!(
            rows,
            [
                "count: integer",
                r#"mode: "a" | "b""#,
                "per: duration",
                "tiers: list of table",
                "tiers[].name: text"
            ]
        );
    }

    #[test]
    fn only_required_settings_are_made_up_and_within_their_bounds() {
        let made_up = json!({ "count": 5, "per": "1s", "tiers": [{ "name": "gold" }] });
        assert_eq!(required_example(&schema()), Some(made_up));
        assert_eq!(required_example(&json!(true)), None);
    }
}
