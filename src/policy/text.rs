//! Helpers for the sentences that people read: quoting their text, and guessing what they meant.

const LONGEST_QUOTE: usize = 200;

/// Somebody's text in quotes, on one line and cut to a readable length.
pub fn quoted(text: &str) -> String {
    let mut short: String = text.chars().take(LONGEST_QUOTE).collect();
    if short.len() < text.len() {
        short.push_str("...");
    }
    format!("{short:?}")
}

/// The same without the quotes, for a name with somebody's text in it.
pub fn one_line(text: &str) -> String {
    quoted(text).trim_matches('"').to_owned()
}

/// Text that cannot move the cursor or start a line of its own, cut to so many characters.
pub fn printable(text: &str, longest: usize) -> String {
    text.chars().take(longest).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > LONGEST_QUOTE {
        return None;
    }
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let typed = fold(typed);
    let scored = candidates.into_iter().map(|name| (strsim::damerau_levenshtein(&typed, &fold(name)), name));
    scored.filter(|(distance, _)| *distance <= (typed.len() / 3).max(1)).min().map(|(_, name)| name)
}

/// The first few items with commas between them, and how many more there are.
pub fn some_of<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 8;
    let items: Vec<S> = items.into_iter().collect();
    let shown = items.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match items.len() {
        0 => "none".to_owned(),
        1..=SHOWN => shown,
        all => format!("{shown} and {} more", all - SHOWN),
    }
}

/// Whether `name` matches one of the patterns, in which `*` is any text and `?` any one character.
pub fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(name))
}
