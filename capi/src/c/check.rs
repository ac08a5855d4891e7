//! Has the C compiler confirm every structure and constant against the installed headers.
//!
//! `C_INCLUDE_PATH` selects those of another release.

use std::fmt::Write;
use std::{fs, process::Command};

use super::{attributes, constants, device, efadv, mlx5dv, objects, tables, work, xrc};

pub(super) struct Structure {
    pub(super) name: &'static str,
    pub(super) size: usize,
    pub(super) fields: &'static [Field],
}

pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) offset: usize,
    pub(super) size: usize,
    pub(super) newer: bool,
}

pub(super) const fn size_of_field<S, F>(_: fn(&S) -> *const F) -> usize {
    size_of::<F>()
}

const INCLUDES: &str = "#include <infiniband/efadv.h>\n#include <infiniband/mlx5dv.h>\n\
    #include <infiniband/sa.h>\n\
    #include <rdma/ib_user_sa.h>\n#include <rdma/ib_user_verbs.h>\n";

/// Runs the compiler on `code`. Gives its output, or its complaints.
fn compile(flag: &str, code: &str) -> Result<String, String> {
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&source, format!("{INCLUDES}{code}")).unwrap();
    let output = Command::new("cc")
        .arg(flag)
        .arg(source.path())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

/// The C expressions that must equal our numbers.
struct Claims(Vec<(String, i64)>);

impl Claims {
    fn add(&mut self, expression: String, value: usize) {
        self.0.push((expression, value as i64));
    }

    /// Leaves out the newer fields that `headers` lack.
    fn add_structure(&mut self, structure: &Structure, headers: &str) {
        let name = structure.name;
        let declaration = headers.split_once(&format!("struct {name} {{"));
        let declaration = declaration.and_then(|(_, rest)| rest.split("\n};").next());
        let declared = |field| {
            let mut words = declaration
                .unwrap_or("")
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            words.any(|word| word == field)
        };
        // Ours ends where the context begins, and is measured from there.
        let extended_ops = name == "verbs_context";
        let size = if extended_ops {
            format!("offsetof(struct {name}, context)")
        } else {
            format!("sizeof(struct {name})")
        };
        let mut whole = true;
        for field in structure.fields {
            if field.newer && !declared(field.name) {
                println!("not in these headers: {name}.{}", field.name);
                whole = false;
                continue;
            }
            let member = field.name.trim_start_matches("r#");
            self.add(
                format!("sizeof(((struct {name} *)0)->{member})"),
                field.size,
            );
            let offset = format!("offsetof(struct {name}, {member})");
            if extended_ops {
                self.add(format!("{size} - {offset}"), structure.size - field.offset);
            } else {
                self.add(offset, field.offset);
            }
        }
        if whole {
            self.add(size, structure.size);
        }
    }

    fn check(&self) -> Result<String, String> {
        let mut code = String::new();
        for (expression, value) in &self.0 {
            writeln!(
                code,
                "_Static_assert({expression} == {value}, \"{expression}\");"
            )
            .unwrap();
        }
        compile("-fsyntax-only", &code)
    }
}

#[test]
#[ignore = "needs a C compiler and libibverbs-dev"]
fn the_c_compiler_confirms_every_layout_and_constant() {
    let headers = compile("-E", "").unwrap();
    let mut claims = Claims(Vec::new());
    let structures = [
        attributes::STRUCTURES,
        device::STRUCTURES,
        efadv::STRUCTURES,
        mlx5dv::STRUCTURES,
        objects::STRUCTURES,
        tables::STRUCTURES,
        work::STRUCTURES,
        xrc::STRUCTURES,
    ];
    for structure in structures.into_iter().flatten() {
        claims.add_structure(structure, &headers);
    }
    for (structure, member, offset) in work::UNION_MEMBERS {
        claims.add(format!("offsetof(struct {structure}, {member})"), *offset);
    }
    for &(name, value, newer) in constants::CONSTANTS {
        if !newer || headers.contains(name) {
            claims.0.push((name.to_owned(), value));
        }
    }
    if let Err(complaints) = claims.check() {
        panic!("{complaints}");
    }
    println!("{} sizes, offsets and values confirmed", claims.0.len());

    claims.add("sizeof(struct ibv_wc)".to_owned(), 1);
    assert!(claims.check().is_err(), "a wrong size went unnoticed");
}
