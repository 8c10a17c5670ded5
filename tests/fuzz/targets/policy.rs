#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sparkyard::fuzz::policy(bytes).unwrap());
