//! The providers' own memory is hidden from children in every mode, and children leave it alone.

use uverbs::emulator::Model;
use uverbs::internal::fork_tree_nodes;

use crate::madvise::{fail_madvise, madvise_calls};
use crate::pages::{Pages, areas_with, marked_bytes};
use crate::process::{forked, isolated};
use crate::rig::{Link, Rig};

const NEVER: &[(&str, &str)] = &[("UVERBS_FORK", "never")];

fn on_every_device(test: fn(&dyn Fn() -> Rig)) {
    isolated(NEVER, || {
        for model in [Model::Mlx5, Model::MthcaTavor, Model::MthcaArbel] {
            test(&|| Rig::of_model(model));
        }
    });
}

fn rings_have_pages_of_their_own(open: &dyn Fn() -> Rig) {
    let (rig, before) = (open(), marked_bytes());
    let mut neighbours = vec![vec![1u8; 64]; 100];
    let link = Link::with_inline(&rig, 2048);
    neighbours.extend(vec![vec![1; 64]; 100]);
    assert!(marked_bytes() > before);
    forked(|| assert!(neighbours.drain(..).all(|block| block == [1; 64])));
    drop((link, rig));
    assert_eq!(fork_tree_nodes(), 0);
}

fn a_child_harms_nothing_by_dropping_what_it_inherited(open: &dyn Fn() -> Rig) {
    let rig = open();
    let link = Link::with_inline(&rig, 2048);
    let rings: Vec<_> = areas_with("dc").into_iter().map(Pages::at).collect();
    let mut inherited = Some((link, rig));
    forked(|| {
        for ring in &rings {
            ring.refill(ring.all()).unwrap();
            ring.fill(ring.all(), 0x5a);
        }
        drop(inherited.take());
        for ring in &rings {
            assert!(ring.bytes(ring.all()).iter().all(|&byte| byte == 0x5a));
        }
        assert_eq!(Link::new(&open()).send(b"child"), b"child");
    });
    assert_eq!(inherited.unwrap().0.send(b"parent"), b"parent");
}

fn a_resized_queue_keeps_only_its_live_ring_marked(open: &dyn Fn() -> Rig) {
    let rig = open();
    let marked_with_queue = |first, second| {
        let mut cq = rig.pd.context().create_cq(first).unwrap();
        cq.resize(second).unwrap();
        marked_bytes()
    };
    // The first queue may leave a page of doorbell records behind, for the next.
    marked_with_queue(10, 10);
    let before = marked_bytes();
    assert!(marked_with_queue(10, 4000) > marked_with_queue(4000, 10));
    assert_eq!(marked_with_queue(4000, 10), marked_with_queue(10, 10));
    assert_eq!(marked_bytes(), before);
}

#[test]
fn rings_share_no_page_with_the_heap() {
    on_every_device(rings_have_pages_of_their_own);
}

#[test]
fn a_child_neither_touches_nor_unmaps_the_parents_rings() {
    on_every_device(a_child_harms_nothing_by_dropping_what_it_inherited);
}

#[test]
fn resizing_moves_the_mark_to_the_new_ring() {
    on_every_device(a_resized_queue_keeps_only_its_live_ring_marked);
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn kernel_rings_are_hidden_and_left_alone() {
    isolated(NEVER, || {
        rings_have_pages_of_their_own(&Rig::rxe);
        a_child_harms_nothing_by_dropping_what_it_inherited(&Rig::rxe);
        a_resized_queue_keeps_only_its_live_ring_marked(&Rig::rxe);
    });
}

#[test]
fn a_creation_that_fails_half_way_leaves_no_mark() {
    on_every_device(|open| {
        let before = marked_bytes();
        let (madvises, commands) = {
            let rig = open();
            let (madvises, commands) = (madvise_calls(), rig.emulator().counters().commands());
            let _link = Link::with_inline(&rig, 2048);
            (
                madvise_calls() - madvises,
                rig.emulator().counters().commands() - commands,
            )
        };
        for nth in 0..madvises + commands {
            let rig = open();
            match nth.checked_sub(madvises) {
                None => fail_madvise(nth + 1, libc::EAGAIN),
                Some(after) => rig.emulator().fail_command(after, libc::ENOMEM).unwrap(),
            }
            let error = Link::try_new(&rig, 2048).err();
            assert!(
                error.is_some() || nth >= madvises,
                "madvise {nth} failed unnoticed"
            );
            drop(rig);
            assert_eq!(
                (marked_bytes(), fork_tree_nodes()),
                (before, 0),
                "{nth}: {error:?}"
            );
        }
    });
}
