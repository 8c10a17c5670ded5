//! A mutator that keeps JSON well-formed, since nearly every change to its bytes ends at the parser.

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use serde_json::{Value, json};

/// Changes one value in a text with a JSON document on each line, and now and then its bytes instead.
pub fn mutate_json_lines(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    let changed = if rng.u8(..8) == 0 { None } else { change_value(&data[..size], &mut rng) };
    match changed.filter(|text| text.len() <= max_size) {
        Some(text) => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
}

fn change_value(text: &[u8], rng: &mut Rng) -> Option<String> {
    let mut documents: Value =
        serde_json::Deserializer::from_slice(text).into_iter::<Value>().collect::<Result<_, _>>().ok()?;
    let mut places = Vec::new();
    list_places(&documents, "", &mut places);
    let other = documents.pointer(rng.choice(&places)?)?.clone();
    let value = documents.pointer_mut(rng.choice(&places)?)?;
    match (rng.u8(..6), value) {
        (0, value) => *value = other,
        (1, value) => {
            *value = rng.choice([json!(null), json!(""), json!(-1), json!(i64::MAX), json!([]), json!({})])?
        }
        (_, Value::String(text)) => *text = change_text(text),
        (_, Value::Bool(flag)) => *flag = !*flag,
        (_, Value::Array(items)) => items.push(rng.choice(items.iter())?.clone()),
        (2 | 3, Value::Object(fields)) => drop(fields.remove(&rng.choice(fields.keys())?.clone())),
        (_, Value::Object(fields)) => drop(fields.insert(change_text(rng.choice(fields.keys())?), other)),
        (_, value) => *value = (rng.i64(..) >> rng.u8(..64)).into(),
    }
    Some(documents.as_array()?.iter().map(Value::to_string).collect::<Vec<_>>().join("\n"))
}

/// The JSON Pointers of everything inside `value`.
fn list_places(value: &Value, at: &str, places: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten();
    let fields = fields.map(|(key, inner)| (key.replace('~', "~0").replace('/', "~1"), inner));
    let items = value.as_array().into_iter().flatten().enumerate();
    for (step, inner) in fields.chain(items.map(|(index, inner)| (index.to_string(), inner))) {
        let place = format!("{at}/{step}");
        list_places(inner, &place, places);
        places.push(place);
    }
}

fn change_text(text: &str) -> String {
    let mut bytes = [text.as_bytes(), &[0; 64]].concat();
    let size = fuzzer_mutate(&mut bytes, text.len(), text.len() + 64);
    String::from_utf8_lossy(&bytes[..size]).into_owned()
}
