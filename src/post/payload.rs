//! What a request can carry, and how each kind turns into the segments of a WQE.

use uverbs_providers::{Data, Segment, Segments, unlikely};

use super::PostErrorKind;
use crate::memory::{Buffer, Slice, WritableBuffer, segments};
use crate::slots::CacheLine;
use crate::{Buffers, Level, Raw, Safe, Sge};

/// The longest message that the protocol allows.
const MAX_MESSAGE: u64 = 1 << 31;

/// The segments in a cache line. That many, unused, keep a list off its neighbours' lines.
const MARGIN: usize = size_of::<CacheLine<u8>>() / size_of::<Segment>();

/// What a send or a write can carry.
///
/// | Type | Level | Meaning |
/// |---|---|---|
/// | `()` | both | no data |
/// | `&[u8]`, `&[u8; N]` | both | inline data, copied before the post returns |
/// | any [`Buffer`] | safe | its bytes up to its length |
/// | [`Buffers`] | safe | those of each buffer, one after another |
/// | [`Sge`], `&[Sge]`, `&[Sge; N]` | raw | registered memory |
pub trait Payload<L: Level>: sealed::Payload<L> {
    /// What a refused post gives back: the payload itself, or `()` if it was only borrowed.
    type Returned: 'static;

    #[doc(hidden)]
    fn give_back(this: Self) -> Self::Returned;
}

/// What a receive, a read or an atomic can fill: a [`Payload`] that the adapter may write to.
///
/// ```compile_fail,E0277
/// # fn post(qp: &mut uverbs::QueuePair, shared: uverbs::memory::Buf) {
/// qp.post_recv(0, shared); // others may be reading it
/// # }
/// ```
pub trait Target<L: Level>: Payload<L> {}

/// Inline data in pieces, by address and length. The keys are ignored.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct InlineSges<'a>(pub &'a [Sge]);

pub(crate) use sealed::{Extent, Gather};

mod sealed {
    use super::{Data, PostErrorKind, Segment};
    use crate::Level;

    pub trait Payload<L: Level> {
        /// Describes the payload to a provider. Only a list's count is checked.
        fn describe<'a>(
            this: &'a Self,
            extent: Extent,
            gather: &'a mut Gather,
        ) -> Result<Data<'a>, PostErrorKind>;

        /// What the slot keeps.
        fn hold(this: Self) -> L::Held;
    }

    /// Which bytes of a request's buffers take part.
    #[derive(Clone, Copy, Debug)]
    pub enum Extent {
        /// The adapter reads each up to its length.
        Filled,
        /// The adapter may write each up to its capacity.
        Capacity,
        /// The adapter writes this many bytes.
        Exactly(u64),
    }

    /// What a work queue needs to turn buffers into segments.
    #[derive(Debug)]
    pub struct Gather {
        pub(super) pd_id: usize,
        pub(super) max_segments: u32,
        /// Room for `max_segments` between two margins, at the safe level.
        pub(super) room: Box<[Segment]>,
    }
}

impl Gather {
    pub(crate) fn new<L: Level>(pd_id: usize, max_segments: u32) -> Self {
        let room = match L::HOLDS_BUFFERS {
            true => max_segments as usize + 2 * MARGIN,
            false => 0,
        };
        Self {
            pd_id,
            max_segments,
            room: vec![Segment::default(); room].into(),
        }
    }

    #[inline(always)]
    pub(super) fn pd_id(&self) -> usize {
        self.pd_id
    }

    /// The segments of a receive.
    #[inline(always)]
    pub(crate) fn scatter<'a, L: Level, P: Target<L>>(
        &'a mut self,
        target: &'a P,
    ) -> Result<Segments<'a>, PostErrorKind> {
        let room_for_one = self.check_count(1);
        match P::describe(target, Extent::Capacity, self)? {
            Data::Segments(one @ Segments::One(_)) => room_for_one.map(|()| one),
            Data::Segments(segments) => Ok(segments),
            Data::Inline(_) | Data::InlineSegments(_) => Err(PostErrorKind::Malformed),
        }
    }

    #[inline(always)]
    pub(super) fn check_count(&self, count: usize) -> Result<(), PostErrorKind> {
        let limit = self.max_segments;
        if count > limit as usize {
            return Err(PostErrorKind::TooManyEntries { count, limit });
        }
        Ok(())
    }

    #[inline(always)]
    fn segment(&self, slice: &Slice, len: u64) -> Result<Segment, PostErrorKind> {
        let (address, lkey) = slice.sge(self.pd_id).ok_or(PostErrorKind::Unregistered)?;
        if len >= MAX_MESSAGE {
            unlikely();
            fits(len, MAX_MESSAGE)?;
        }
        Ok(Sge::new(address, len as u32, lkey).0)
    }

    #[inline(never)]
    fn several(&mut self, slices: &[Slice], extent: Extent) -> Result<Data<'_>, PostErrorKind> {
        self.check_count(slices.len())?;
        let mut total = 0;
        for (index, slice) in (MARGIN..).zip(slices) {
            let room = slice.capacity() as u64;
            let len = match extent {
                Extent::Filled => slice.len() as u64,
                _ if !slice.is_writable() => return Err(PostErrorKind::ReadOnly),
                Extent::Capacity => room.min(MAX_MESSAGE - total),
                Extent::Exactly(wanted) => room.min(wanted - total),
            };
            self.room[index] = self.segment(slice, len)?;
            total += len;
            fits(total, MAX_MESSAGE)?;
        }
        if let Extent::Exactly(wanted) = extent {
            fits(wanted, total)?;
        }
        Ok(Data::Segments(Segments::List(
            &self.room[MARGIN..][..slices.len()],
        )))
    }
}

#[inline(always)]
pub(super) fn fits(len: u64, limit: u64) -> Result<(), PostErrorKind> {
    if len > limit {
        unlikely();
        return Err(PostErrorKind::TooLong { len, limit });
    }
    Ok(())
}

/// Implements [`Payload`] from the bodies of its two functions.
macro_rules! payload {
    (@owned) => {
        type Returned = Self;

        #[inline(always)]
        fn give_back(this: Self) -> Self {
            this
        }
    };
    (@borrowed) => {
        type Returned = ();

        #[inline(always)]
        fn give_back(_: Self) {}
    };
    (
        impl[$($generics:tt)*] $level:ty, $type:ty, $returned:ident;
        describe($this:pat, $extent:pat, $gather:pat) $describe:block
        hold($owned:pat) $hold:block
    ) => {
        impl<$($generics)*> Payload<$level> for $type {
            payload!(@$returned);
        }

        impl<$($generics)*> sealed::Payload<$level> for $type {
            #[inline(always)]
            fn describe<'a>(
                $this: &'a Self,
                $extent: Extent,
                $gather: &'a mut Gather,
            ) -> Result<Data<'a>, PostErrorKind> $describe

            #[inline(always)]
            fn hold($owned: Self) -> <$level as crate::level::sealed::Level>::Held $hold
        }
    };
}

payload! {
    impl[L: Level] L, (), owned;
    describe((), extent, _) {
        if let Extent::Exactly(wanted) = extent {
            fits(wanted, 0)?;
        }
        Ok(Data::Segments(Segments::List(&[])))
    }
    hold(()) { Default::default() }
}

payload! {
    impl[L: Level] L, &[u8], borrowed;
    describe(bytes, _, _) { Ok(Data::Inline(bytes)) }
    hold(_) { Default::default() }
}

payload! {
    impl[L: Level, const N: usize] L, &[u8; N], borrowed;
    describe(bytes, _, _) { Ok(Data::Inline(*bytes)) }
    hold(_) { Default::default() }
}

payload! {
    impl[B: Buffer] Safe, B, owned;
    describe(buffer, extent, gather) {
        let slice = B::as_slice(buffer);
        let room = slice.capacity() as u64;
        let len = match extent {
            Extent::Filled => slice.len() as u64,
            Extent::Capacity => room.min(MAX_MESSAGE),
            Extent::Exactly(wanted) => fits(wanted, room).map(|()| wanted)?,
        };
        Ok(Data::Segments(Segments::One(gather.segment(slice, len)?)))
    }
    hold(buffer) { Buffers::from(buffer) }
}

payload! {
    impl[] Safe, Buffers, owned;
    describe(buffers, extent, gather) { gather.several(buffers.slices(), extent) }
    hold(buffers) { buffers }
}

payload! {
    impl[] Raw, Sge, owned;
    describe(entry, _, _) {
        Ok(Data::Segments(Segments::One(entry.0)))
    }
    hold(_) {}
}

/// An entry that is read only once the request has a slot, and so takes no registers until then.
#[doc(hidden)]
#[derive(Debug)]
pub struct SgeRef<'a>(pub &'a Sge);

payload! {
    impl[] Raw, SgeRef<'_>, borrowed;
    describe(entry, _, _) {
        Ok(Data::Segments(Segments::One(entry.0.0)))
    }
    hold(_) {}
}

payload! {
    impl[] Raw, &[Sge], borrowed;
    describe(entries, _, gather) {
        gather.check_count(entries.len()).map(|()| Data::Segments(Segments::List(segments(entries))))
    }
    hold(_) {}
}

payload! {
    impl[const N: usize] Raw, &[Sge; N], borrowed;
    describe(entries, _, gather) {
        gather.check_count(N).map(|()| Data::Segments(Segments::List(segments(*entries))))
    }
    hold(_) {}
}

payload! {
    impl[] Raw, InlineSges<'_>, borrowed;
    describe(pieces, _, _) { Ok(Data::InlineSegments(segments(pieces.0))) }
    hold(_) {}
}

impl<L: Level> Target<L> for () {}
impl<B: WritableBuffer> Target<Safe> for B {}
impl Target<Safe> for Buffers {}
impl Target<Raw> for Sge {}
impl Target<Raw> for &[Sge] {}
impl<const N: usize> Target<Raw> for &[Sge; N] {}
