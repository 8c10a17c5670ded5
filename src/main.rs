//! The `sparkyard` program.

fn main() -> std::process::ExitCode {
    sparkyard::run()
}
