//! The options that an error's advice can recommend.

/// What the advice of an [`Error`](crate::Error) recommends, if that is a method of this library.
///
/// A program whose users have flags or settings in the place of methods matches on this, and puts
/// its own advice after [`without_advice`](crate::Error::without_advice).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Remedy {
    /// Seek the partition, or choose to skip gaps.
    SkipGap,
    /// Seek past a batch that cannot be read, to this offset if the batch's end is known.
    SeekPast(Option<i64>),
    /// Give the group an offset in the partition, or choose another start.
    ChooseStart,
    /// Let a re-drive pass over records that cannot go back.
    SkipInvalid,
    /// Accept that a broker before 2.5 cannot check who commits offsets.
    AllowUnfencedOffsets,
    /// Let a mirror without a place start in a topic that has had records.
    Append,
    /// Let a mirror copy records that the target's retention or compaction may delete.
    AllowExpiry,
    /// Let a mirror copy to a topic that replaces timestamps.
    AllowRestamping,
    /// Let a runner's batch wait for less time.
    ShortenBatchWait,
    /// Say which message of a Protobuf schema is to be written.
    NameMessage,
    /// Register the schema, or have the codec do that.
    RegisterSchema,
}
