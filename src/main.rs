fn main() -> std::process::ExitCode {
    zimmerer::main()
}
