//! Finds what the names of one job's runs have in common.

/// The name without its dates, numbers and ids: `etl` for `etl-2026-12-30` and `ETL_9f3a7c`. A short
/// number that is part of a word stays, since `q17` and `q18` are different jobs.
pub(super) fn stem(name: &str) -> String {
    let (name, mut stem, mut follows_id) = (name.to_lowercase(), String::new(), false);
    for word in name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let letters = &word[..word.find(|c: char| c.is_ascii_digit()).unwrap_or(word.len())];
        let rest = &word[letters.len()..];
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let is_hex = word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_random = word.len() >= 5 && digits < rest.len() && digits < 6 && !stem.is_empty();
        follows_id = letters.is_empty() || is_hex && (follows_id || digits > 0) || is_random;
        if !follows_id {
            stem += if digits >= 4 { letters } else { word };
            stem.push('-');
        }
    }
    stem.pop();
    stem
}
