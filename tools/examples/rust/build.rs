//! Generates the messages and the server from the protos. protox stands in for protoc.

use std::{env, error::Error, fs, path::Path};

const PROTOS: &str = "../../../protos";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTOS}/diffbench/v1");
    let mut compiler = protox::Compiler::new([PROTOS])?;
    compiler.include_imports(true);
    compiler.open_file("diffbench/v1/tool.proto")?;
    // Reflection serves these.
    let descriptors = Path::new(&env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_client(false)
        .generate_default_stubs(true)
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
