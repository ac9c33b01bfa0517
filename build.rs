//! The example rigs are built into the program, so a change to them must rebuild it.

fn main() {
    for folder in ["instruments", "rigs", "safety-profiles"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
