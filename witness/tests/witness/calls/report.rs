//! What the program in `program/` printed, and where two such reports differ.

use std::collections::BTreeMap;
use std::fmt;

/// The `name=value` words on one side of a line's arrow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn fields(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.split(' ').filter_map(|word| word.split_once('='))
    }

    /// The value of a field, or an empty text.
    pub(super) fn get(self, name: &str) -> &'a str {
        let found = self.fields().find(|field| field.0 == name);
        found.map_or("", |field| field.1)
    }

    /// A field in decimal or hexadecimal; zero if it is absent.
    pub(super) fn number(self, name: &str) -> u64 {
        let text = self.get(name);
        let parsed = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        parsed.unwrap_or(0)
    }

    /// Whether the verb itself succeeded.
    pub(super) fn accepted(self) -> bool {
        self.get("result") == "ok"
    }

    /// Whether the verb succeeded, and its request too, if it posted one.
    pub(super) fn worked(self) -> bool {
        self.accepted() && self.number("send.status") == 0
    }
}

/// Each probe's answer.
pub(super) struct Report<'a>(BTreeMap<Words<'a>, Words<'a>>);

impl<'a> Report<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let lines = text.lines().filter_map(|line| line.split_once(" =>"));
        Self(
            lines
                .map(|(probe, answer)| (Words(probe), Words(answer)))
                .collect(),
        )
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether this report has our answer, where another stock release has not.
    pub(super) fn sides_with_ours(&self, difference: &Difference<'a>) -> bool {
        let (field, answer) = (difference.field, self.0.get(&difference.probe));
        answer.is_some_and(|answer| answer.get(field) == difference.ours.get(field))
    }

    /// Where `ours` answers otherwise.
    ///
    /// A probe that only one side made follows from an earlier difference, or from a verb that one
    /// release lacks. After a different result, the other fields say nothing more.
    pub(super) fn differences(&self, ours: &Self) -> Vec<Difference<'a>> {
        let mut found = Vec::new();
        for (&probe, &stock) in &self.0 {
            let Some(&ours) = ours.0.get(&probe) else {
                continue;
            };
            let differs =
                |name: &&str| stock.get(name) != "unset" && stock.get(name) != ours.get(name);
            let fields: Vec<_> = match ["result", "send.status"].into_iter().find(differs) {
                Some(outcome) => vec![outcome],
                None => stock
                    .fields()
                    .map(|field| field.0)
                    .filter(differs)
                    .collect(),
            };
            found.extend(fields.into_iter().map(|field| Difference {
                probe,
                field,
                stock,
                ours,
            }));
        }
        found
    }
}

/// One field of one probe.
#[derive(Clone, Copy, Debug)]
pub(super) struct Difference<'a> {
    pub(super) probe: Words<'a>,
    pub(super) field: &'a str,
    pub(super) stock: Words<'a>,
    pub(super) ours: Words<'a>,
}

impl<'a> Difference<'a> {
    pub(super) fn verb(&self) -> &'a str {
        self.probe.0.split(' ').next().unwrap_or_default()
    }

    /// Whether something worked on stock, and not on ours.
    pub(super) fn is_loss(&self) -> bool {
        self.stock.worked() && !self.ours.worked()
    }

    /// Stock's value of the field, and ours.
    pub(super) fn values(&self) -> (&'a str, &'a str) {
        (self.stock.get(self.field), self.ours.get(self.field))
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stock, ours) = self.values();
        write!(
            f,
            "{}: {} is {stock} on stock, {ours} on ours",
            self.probe.0, self.field
        )
    }
}

#[test]
fn a_result_hides_the_fields_after_it_and_an_unset_field_matches_anything() {
    let stock = "a => result=ok n=1\nb x=1 => result=ok n=1 m=unset k=2\nc => result=ok";
    let ours = "a => result=EINVAL\nb x=1 => result=ok n=3 m=5 k=2\nd => result=ok";
    let found = Report::parse(stock).differences(&Report::parse(ours));
    let found: Vec<_> = found.iter().map(Difference::to_string).collect();
    assert_eq!(
        found,
        [
            "a: result is ok on stock, EINVAL on ours",
            "b x=1: n is 1 on stock, 3 on ours"
        ]
    );
}
