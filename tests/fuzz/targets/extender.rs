#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sparkyard::fuzz::extender(bytes).unwrap());
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    sparkyard_fuzz::mutate_json_lines(data, size, max_size, seed)
});
