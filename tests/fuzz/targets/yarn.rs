#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| sparkyard::fuzz::yarn(text).unwrap());
