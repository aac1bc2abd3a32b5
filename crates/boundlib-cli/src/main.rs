fn main() -> std::process::ExitCode {
    boundlib_cli::run(std::env::args_os()).into()
}
