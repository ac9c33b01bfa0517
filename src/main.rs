fn main() -> std::process::ExitCode {
    labharness::main()
}
