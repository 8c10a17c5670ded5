//! The `sparkyard` program.

/// Reading pods makes many small allocations. With glibc's `malloc`, following them takes half as long again.
#[global_allocator]
static MEMORY: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sparkyard::run()
}
