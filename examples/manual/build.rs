//! Turns each Rust snippet into a call of the macro `snippet`, named for its page and line.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new("../..");
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|ending| ending == "md")));
    }
    let mut code = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        let text = fs::read_to_string(&page)?;
        let mut lines = text.lines().zip(1..);
        while let Some((_, number)) = lines.find(|(line, _)| line.trim_start().starts_with("```rust")) {
            let body: Vec<_> = lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim() != "```").collect();
            code += &format!("snippet!({name}_line_{number}, {GIVEN} {{\n{}\n}});\n", body.join("\n"));
        }
    }
    fs::write(PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?).join("snippets.rs"), code)
}

/// The variables that a snippet may use without making them.
const GIVEN: &str =
    "(url: &str, client: Client, producer: Producer, consumer: Consumer, message: Message, admin: admin::Admin)";
