//! Picks the part that matters out of the messages of the API server, spark-submit and the operators.

use crate::kubernetes::CallError;

const LONGEST_MESSAGE: usize = 500;

/// The sentence with which Sparkyard refused, in any text that quotes the API server's answer.
pub fn refusal_in(text: &str) -> Option<&str> {
    let (_, sentence) = text.split_once(".sparkyard.io\" denied the request: ")?;
    let sentence = sentence.lines().next()?;
    Some(sentence.split(". Received status: ").next()?.trim_end().trim_end_matches('.'))
}

pub fn refusal_of(error: &CallError) -> Option<&str> {
    if let CallError::Api(kube::Error::Api(status)) = error { refusal_in(&status.message) } else { None }
}

/// The most telling line of a message, which may be all of spark-submit's output.
pub fn key_line(message: &str) -> String {
    // Operators quote that output, some of them twice.
    let unquoted = message.replace("\\\"", "\"").replace("\\n", "\n");
    let lines = || message.lines().map(str::trim).filter(|line| !line.is_empty());
    let line = refusal_in(message)
        .or(refusal_in(&unquoted))
        .or(lines().find(|line| line.contains("Exception") && !line.starts_with("at ")))
        .or(lines().next());
    line.unwrap_or_default().chars().take(LONGEST_MESSAGE).collect()
}
