//! What each verb costs on Linux's mlx5 driver: the table in docs/performance.md.

use std::fs;

use crate::process::Library::{self, Ours, Stock};
use crate::{firmware, program};

const PAGE: &str = include_str!("../../../docs/performance.md");

/// Firmware commands, system calls and stores to the adapter.
type Cost = [u32; 3];

/// The least that each verb cost in any round, since the driver also works by itself at times.
fn measure(library: Library) -> Vec<(String, Cost)> {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let strace = library
        .launch("strace")
        .args(["-o".as_ref(), trace.path(), program::path()]);
    let mut process = strace.args(["costs"]).spawn();
    let status = process.wait();
    assert!(status.success(), "{}", process.describe());

    let (trace, output) = (fs::read_to_string(trace).unwrap(), process.stdout());
    let is_ours = trace
        .lines()
        .any(|line| line.contains("dist/lib/libibverbs"));
    assert_eq!(is_ours, library == Ours, "the wrong library");
    let marked = trace.split("access(\"mark:").skip(1).step_by(2);
    let mut costs: Vec<(String, Cost)> = Vec::new();
    for (line, calls) in output.lines().zip(marked) {
        let (name, counts) = line.split_once(": ").unwrap();
        let (commands, stores) = counts.split_once(' ').unwrap();
        assert!(calls.starts_with(name), "{name} is not {calls}");
        let calls = calls.lines().count() as u32 - 1;
        let cost = [commands.parse().unwrap(), calls, stores.parse().unwrap()];
        match costs.iter_mut().find(|(known, _)| known == name) {
            Some((_, least)) => *least = std::array::from_fn(|kind| least[kind].min(cost[kind])),
            None => costs.push((name.to_owned(), cost)),
        }
    }
    costs
}

#[test]
#[ignore = "needs the lab's mlx5 device, and strace"]
fn kernel_6_1_on_mlx5_no_verb_costs_more_than_on_stock() {
    let (stock, ours) = (measure(Stock), measure(Ours));
    assert!(
        stock.len() > 20 && stock.len() == ours.len(),
        "{stock:?} {ours:?}"
    );
    let (mut table, mut dearer) = (String::new(), Vec::new());
    for ((name, stock), (_, ours)) in stock.iter().zip(&ours) {
        let cells = [0, 1, 2].map(|kind| format!("{} / {}", stock[kind], ours[kind]));
        table += &format!("| {name} | {} |\n", cells.join(" | "));
        if ours.iter().zip(stock).any(|(ours, stock)| ours > stock) {
            dearer.push(name);
        }
    }
    println!("RoCE: {}\n{table}", firmware::is_roce());
    assert!(dearer.is_empty(), "{dearer:?}");
    // Its counts are one kernel's, and so only the verbs are held against it.
    for (name, _) in stock {
        assert!(
            PAGE.contains(&format!("\n| {name} | ")),
            "the manual lacks {name}"
        );
    }
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn kernel_6_1_on_mlx5_ib_many_queue_pairs_take_no_more_uars_than_on_stock() {
    let [stock, ours] = [Stock, Ours].map(|library| {
        let output = program::tests(library, &["registers"]).run();
        output.split(' ').next().unwrap().parse::<u32>().unwrap()
    });
    println!("64 QPs take {ours} UAR pages, and {stock} on stock");
    assert!((1..=stock).contains(&ours));
}
