//! Passes spark-submit's stderr on, except for the stack traces around Sparkyard's refusals.

use std::io::Write;

use crate::cli::messages::refusal_in;
use crate::policy::Refusal;

/// A line is passed on unread once it is this long.
const LONGEST_LINE: usize = 1 << 20;
/// Spark prints this hint before any failure to create the driver. It misleads if Sparkyard refused the
/// driver.
const MISLEADING_HINT: &str = "Please check \"kubectl auth can-i create";

pub struct StderrFilter<W> {
    out: W,
    unfinished: Vec<u8>,
    /// A line with that hint, held back until the next line shows whether a refusal follows.
    held: Vec<u8>,
    is_in_trace: bool,
    /// The latest refusal, for the caller to take.
    pub refusal: Option<String>,
}

impl<W: Write> StderrFilter<W> {
    pub fn new(out: W) -> Self {
        Self { out, unfinished: Vec::new(), held: Vec::new(), is_in_trace: false, refusal: None }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(part);
            if part.ends_with(b"\n") || self.unfinished.len() > LONGEST_LINE {
                self.end_line();
            }
        }
    }

    /// Writes out an unfinished line, such as a progress bar or a prompt. The start of an exception is
    /// kept back, since Java writes the rest of that line separately.
    pub fn pause(&mut self) {
        let is_exception = self.unfinished.starts_with(b"Exception in thread") || self.is_in_trace;
        if !self.unfinished.is_empty() && !is_exception {
            self.end_line();
        }
    }

    pub fn finish(&mut self) {
        if !self.unfinished.is_empty() {
            self.end_line();
        }
        let _ = self.out.write_all(&std::mem::take(&mut self.held));
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.unfinished);
        let text = String::from_utf8_lossy(&line);
        if let Some(sentence) = refusal_in(&text).map(Refusal::with_queue_flag) {
            (self.refusal, self.is_in_trace) = (Some(sentence), true);
            return self.held.clear();
        }
        self.is_in_trace &= text.starts_with('\t') || text.starts_with("Caused by: ");
        if !self.is_in_trace {
            self.held.extend_from_slice(&line);
            if !text.contains(MISLEADING_HINT) {
                let _ = self.out.write_all(&std::mem::take(&mut self.held));
            }
        }
    }
}
