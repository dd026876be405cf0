//! The values that every benchmark sends: JSON of one size, which compresses about as events do.

/// About 6 MB of distinct values, the same on every call. That is more than a batch, so that no
/// codec sees a value twice.
pub fn values(size: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(size as u64);
    let letters = b"aacdeehilmnorstu";
    let words: Vec<String> = (0..2000)
        .map(|_| {
            (0..rng.usize(3..10))
                .map(|_| char::from(letters[rng.usize(..letters.len())]))
                .collect()
        })
        .collect();
    // A count that ends in 1 shares no factor with a round number of keys.
    (0..6_000_000 / size / 10 * 10 + 1)
        .map(|_| {
            let (order, amount) = (rng.u64(..1 << 40), rng.u32(..100_000));
            let buyer = &words[rng.usize(..words.len())];
            let mut value =
                format!(r#"{{"order":{order},"buyer":"{buyer}","amount":{amount},"text":""#);
            while value.len() < size {
                value += &words[rng.usize(..words.len())];
                value.push(' ');
            }
            value.truncate(size - 2);
            value + "\"}"
        })
        .collect()
}
