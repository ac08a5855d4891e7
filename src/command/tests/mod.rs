//! Seeded random commands, valid and flawed, put to the emulator and to a real kernel alike.

mod call;
mod rig;
mod verbs;

use std::collections::BTreeSet;

use uverbs_abi::Errno;

use self::call::Dice;
use self::rig::Rig;
use crate::Device;
use crate::emulator::{Emulator, Model};

const SEEDS: u64 = 2000;

/// What came of the command that a seed stands for.
#[derive(Debug)]
struct Trial {
    verb: &'static str,
    flaw: Option<String>,
    outcome: Result<(), Errno>,
}

/// Runs every seed's command on `device`, which must accept all that are valid.
fn trials(device: &Device) -> Vec<Option<Trial>> {
    let rig = Rig::new(device);
    let trial = |seed| {
        let mut dice = Dice::new(seed);
        let (verb, attempt) = dice.pick(verbs::ALL);
        let outcome = attempt(&rig, &mut dice)?;
        let trial = Trial {
            verb,
            flaw: dice.flaw,
            outcome,
        };
        assert!(
            trial.flaw.is_some() || outcome.is_ok(),
            "{device:?}, seed {seed}: {trial:?}"
        );
        Some(trial)
    };
    (0..SEEDS).map(trial).collect()
}

fn emulated_trials() -> Vec<Option<Trial>> {
    trials(&Emulator::new(Model::Mlx5).unwrap().device())
}

/// Not what one device lacks and another may have, nor what has run out.
fn is_invalid(outcome: Result<(), Errno>) -> bool {
    !matches!(outcome, Ok(()) | Err(Errno::EOPNOTSUPP | Errno::ENOMEM))
}

#[test]
fn the_emulator_accepts_valid_commands_and_rejects_flawed_ones() {
    let trials: Vec<_> = emulated_trials().into_iter().flatten().collect();
    for (verb, _) in verbs::ALL {
        let of_verb = || trials.iter().filter(|trial| trial.verb == *verb);
        assert!(of_verb().any(|trial| trial.flaw.is_none()), "{verb}");
        assert!(of_verb().any(|trial| is_invalid(trial.outcome)), "{verb}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_kernel_accepts_valid_commands_and_rejects_what_the_emulator_rejects() {
    let real = trials(&Device::find("rxe0").unwrap());
    let (mut valid, mut invalid) = (0, 0);
    let (mut lenient, mut other) = (BTreeSet::new(), BTreeSet::new());
    for (emulated, real) in emulated_trials().into_iter().zip(real) {
        let (Some(emulated), Some(real)) = (emulated, real) else {
            continue;
        };
        assert_eq!((emulated.verb, &emulated.flaw), (real.verb, &real.flaw));
        valid += u32::from(real.flaw.is_none());
        invalid += u32::from(is_invalid(emulated.outcome));
        let difference = format!("{emulated:?}, but the kernel says {:?}", real.outcome);
        if is_invalid(emulated.outcome) && real.outcome.is_ok() {
            lenient.insert(difference);
        } else if emulated.outcome != real.outcome {
            other.insert(difference);
        }
    }
    println!("{valid} valid and {invalid} invalid commands; other differences: {other:#?}");
    assert!(lenient.is_empty(), "{lenient:#?}");
}
