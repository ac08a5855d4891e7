//! A peer's rights: checked before a key is sent, and revoked while the buffer is in use.

use uverbs::ErrorKind;
use uverbs::memory::{Access, Pool, Region, RemoteBuf};

use crate::rig::{Link, Rig, assert_says};

fn a_revoked_key_writes_nothing_and_the_buffer_stays_usable(rig: &Rig) {
    let pages = rig.pd.alloc_volatile(16, Access::empty()).unwrap();
    let grants = [8..13, 0..5].map(|range| {
        rig.pd
            .grant(&pages.slice(range).unwrap(), Access::REMOTE_WRITE)
            .unwrap()
    });
    let [revoked, kept] = grants;
    let (stale, mut link) = (revoked.remote(), Link::new(rig));
    link.write(b"hello", stale).unwrap();
    revoked.revoke().unwrap();
    link.write(b"again", kept.remote()).unwrap();
    link.write(b"stale", stale).unwrap_err();
    assert_eq!(Link::new(rig).send(pages), b"again\0\0\0hello\0\0\0");
}

fn a_grant_reaches_its_own_bytes_with_its_own_rights(rig: &Rig) {
    let mut buf = rig.pd.alloc_buf(8).unwrap();
    buf.copy_from_slice(b"abcdefgh");
    let part = buf.freeze().slice(2..5).unwrap();
    let grant = rig.pd.grant(&part, Access::REMOTE_READ).unwrap();
    let remote = grant.remote();
    assert_eq!(Link::new(rig).read(remote).unwrap(), b"cde");
    Link::new(rig)
        .read(RemoteBuf::new(remote.addr(), 4, remote.rkey()))
        .unwrap_err();
    Link::new(rig).write(b"x", remote).unwrap_err();
    drop(grant);
    Link::new(rig).read(remote).unwrap_err();

    assert_says(
        &rig.pd.grant(&part, Access::REMOTE_WRITE).unwrap_err(),
        &["plain bytes"],
    );
    assert_says(
        &rig.pd.grant(&part, Access::empty()).unwrap_err(),
        &["REMOTE_READ"],
    );
    let empty = part.slice(..0).unwrap();
    assert_says(
        &rig.pd.grant(&empty, Access::REMOTE_READ).unwrap_err(),
        &["empty"],
    );
}

on_both_devices!(
    &[];
    a_revoked_key_writes_nothing_and_the_buffer_stays_usable,
    a_grant_reaches_its_own_bytes_with_its_own_rights,
);

#[test]
fn granted_bytes_are_not_reused_until_the_key_is_dead() {
    let rig = Rig::emulated();
    let pool = Pool::new(Region::new(64).unwrap().into_volatile().unwrap(), 64).unwrap();
    let grant = rig
        .pd
        .grant(&pool.get().unwrap(), Access::REMOTE_WRITE)
        .unwrap();
    rig.emulator().fail_command(0, libc::EBUSY).unwrap();
    let grant = grant.revoke().unwrap_err().into_inner();
    assert!(pool.get().is_none());
    grant.revoke().unwrap();
    assert!(pool.get().is_some());
}

#[test]
fn a_checked_remote_names_the_rights_that_are_missing() {
    let pd = Rig::emulated().pd;
    let local = pd
        .alloc_buf(8)
        .unwrap()
        .remote_for(&pd, Access::REMOTE_READ)
        .unwrap_err();
    assert_eq!(local.kind(), ErrorKind::PermissionDenied);

    let buf = pd.alloc_volatile(8, Access::REMOTE_READ).unwrap();
    assert_eq!(
        buf.remote_for(&pd, Access::REMOTE_READ).unwrap(),
        buf.remote(&pd).unwrap()
    );
    let all = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    assert_says(
        &buf.remote_for(&pd, all).unwrap_err(),
        &["lacks REMOTE_WRITE and REMOTE_ATOMIC"],
    );
    buf.remote_for(&pd, Access::empty()).unwrap_err();
    let other = pd.context().alloc_pd().unwrap();
    assert_says(
        &buf.remote_for(&other, Access::REMOTE_READ).unwrap_err(),
        &["not registered"],
    );
}
