//! Writes the functions that the version scripts mark as refused.

#[path = "symbols/map.rs"]
mod map;

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let mut code = String::new();
    for (library, script) in map::LIBRARIES {
        for symbol in map::symbols(script) {
            let (name, version) = (symbol.name, symbol.version);
            let result = match symbol.refusal {
                None => continue,
                Some("NULL" | "0" | "nothing") => "0",
                Some("-1") => "-1",
                Some("EOPNOTSUPP") => "EOPNOTSUPP",
                Some("-EOPNOTSUPP") => "-EOPNOTSUPP",
                Some(other) => Err(format!("{library}: {name}@{version} returns {other}?"))?,
            };
            writeln!(code, "refused!({name}, {result});")?;
        }
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("refused.rs"), code)?;
    println!("cargo::rerun-if-changed=symbols");
    Ok(())
}
