//! The `sparkyard` program.

/// Reading pods makes many small allocations, and takes a quarter less time with it than with glibc's.
#[global_allocator]
static MEMORY: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sparkyard::run()
}
