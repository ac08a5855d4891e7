//! Puts claims about sizes, offsets and values to the C compiler, over the installed headers.
//!
//! `CC` picks the compiler, and `CPATH` puts other headers before the installed ones.

use std::fmt::Write;
use std::process::Command;

use uverbs_abi::layout::{CStruct, Field};

/// Claims the layout of structs that `c_struct!` declared.
macro_rules! structs {
    ($oracle:ident: $($type:ty),* $(,)?) => { $($oracle.whole::<$type>();)* };
}

/// Claims the layout of any other struct, as `Type = "c_tag" { field, field = "c.designator" }`.
/// It doesn't compile if a field is left out.
#[allow(unused_macros)]
macro_rules! mirror {
    ($oracle:ident: $($type:ident = $c_name:literal { $($field:ident $(= $c_field:literal)?),* $(,)? })*) => {$({
        let sample: $type = zerocopy::FromZeros::new_zeroed();
        let $type { $($field),* } = sample;
        $oracle.size($c_name, size_of::<$type>());
        $oracle.fields($c_name, &[$(uverbs_abi::layout::Field {
            name: [$($c_field,)? stringify!($field)][0],
            offset: std::mem::offset_of!($type, $field),
            size: size_of_val(&$field),
        }),*]);
    })*};
}

/// The variants of an enum that `c_enum!` declared, for [`Oracle::variants`].
macro_rules! all {
    ($enum:ty) => {
        (<$enum>::ALL, <$enum>::raw)
    };
}

/// Claims about one set of headers.
pub(crate) struct Oracle {
    headers: Vec<&'static str>,
    claims: Vec<String>,
    recent: Vec<&'static str>,
    /// The tags of the structs whose fields have been claimed.
    pub covered: Vec<&'static str>,
}

impl Oracle {
    pub(crate) fn new(headers: &[&'static str]) -> Self {
        Self {
            headers: [&["stddef.h", "sys/socket.h", "netinet/in.h"], headers].concat(),
            claims: Vec::new(),
            recent: Vec::new(),
            covered: Vec::new(),
        }
    }

    /// Claims the size of `T`, and the offset and size of every field.
    pub(crate) fn whole<T: CStruct>(&mut self) {
        self.size(T::C_NAME, size_of::<T>());
        self.fields(T::C_NAME, T::FIELDS);
    }

    /// `c_name` is a struct's tag, or `tag.member` for the type of a member.
    pub(crate) fn size(&mut self, c_name: &str, size: usize) {
        self.value(&format!("sizeof({})", c_type(c_name)), size as u64);
    }

    pub(crate) fn fields(&mut self, c_name: &'static str, fields: &[Field]) {
        let c_type = c_type(c_name);
        // A field without a name is padding in C.
        for Field { name, offset, size } in fields.iter().filter(|field| !field.name.is_empty()) {
            self.value(&format!("offsetof({c_type}, {name})"), *offset as u64);
            self.value(&format!("sizeof((({c_type} *)0)->{name})"), *size as u64);
        }
        self.covered.push(c_name);
    }

    /// Claims the value of a constant expression.
    pub(crate) fn value(&mut self, expression: &str, value: impl Into<u64>) {
        self.claims
            .push(format!("({expression}) == {}ull", value.into()));
    }

    /// Claims every flag of `F`, under its own name after `prefix`.
    pub(crate) fn flags<F: bitflags::Flags<Bits: Into<u64>>>(&mut self, prefix: &str) {
        for flag in F::FLAGS {
            self.value(&format!("{prefix}{}", flag.name()), flag.value().bits());
        }
    }

    /// Claims every variant of an enum, against C's names after `prefix`, in the same order.
    pub(crate) fn variants<E: Copy, R: Into<u64>>(
        &mut self,
        (all, raw): (&[E], fn(E) -> R),
        prefix: &str,
        names: &str,
    ) {
        assert_eq!(names.split_whitespace().count(), all.len(), "{prefix}");
        for (&variant, name) in all.iter().zip(names.split_whitespace()) {
            self.value(&format!("{prefix}{name}"), raw(variant));
        }
    }

    /// Lets older headers lack these names. Where they have them, the claims must hold.
    pub(crate) fn recent(&mut self, names: &[&'static str]) {
        self.recent.extend(names);
    }

    /// The claims that the compiler disputes, in its words.
    pub(crate) fn disputed(&self) -> Vec<String> {
        let mut source = String::new();
        for header in &self.headers {
            writeln!(source, "#include <{header}>").unwrap();
        }
        for claim in &self.claims {
            writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
        }
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("claims.c"), source).unwrap();
        let output = Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
            .args(["-fsyntax-only", "claims.c"])
            .arg(concat!(
                "-idirafter",
                env!("CARGO_MANIFEST_DIR"),
                "/tests/layout/kernel"
            ))
            .arg(concat!(
                "-idirafter",
                env!("CARGO_MANIFEST_DIR"),
                "/../target/peers/linux-drivers/hw/efa"
            ))
            .current_dir(&directory)
            .env("LC_ALL", "C")
            .output()
            .expect("a C compiler");

        let report = String::from_utf8_lossy(&output.stderr);
        let errors: Vec<_> = report
            .lines()
            .filter(|line| line.contains("error:"))
            .collect();
        assert_eq!(output.status.success(), errors.is_empty(), "{report}");
        let errors = errors
            .into_iter()
            .filter(|error| !self.is_too_recent(error));
        errors.map(str::to_owned).collect()
    }

    fn is_too_recent(&self, error: &str) -> bool {
        let claim = error.strip_prefix("claims.c:").and_then(|place| {
            let line: usize = place.split(':').next()?.parse().ok()?;
            self.claims.get(line.checked_sub(self.headers.len() + 1)?)
        });
        let excused = claim.filter(|claim| {
            !error.contains(claim.as_str()) && self.recent.iter().any(|name| claim.contains(name))
        });
        excused
            .inspect(|claim| println!("skipped, as the headers are too old: {claim}"))
            .is_some()
    }

    /// Fails unless the compiler confirms every claim.
    pub(crate) fn confirm(&self) {
        let disputed = self.disputed();
        assert!(disputed.is_empty(), "{}", disputed.join("\n"));
        println!(
            "{} claims about {} structs",
            self.claims.len(),
            self.covered.len()
        );
    }
}

fn c_type(c_name: &str) -> String {
    match c_name.split_once('.') {
        Some((tag, member)) => format!("__typeof__(((struct {tag} *)0)->{member})"),
        None => format!("struct {c_name}"),
    }
}
