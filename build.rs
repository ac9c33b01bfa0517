//! The example rigs and the web console's page are built into the program, so a change to them must rebuild it.

fn main() {
    for folder in ["instruments", "rigs", "safety-profiles", "src/console/web/page"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
