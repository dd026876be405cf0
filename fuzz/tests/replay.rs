//! Runs each target on its seeds and its committed corpus.

macro_rules! replay {
    ($($test:ident: $target:ident,)*) => {$(
        #[test]
        fn $test() {
            use steady_kafka_fuzz::{corpus, $target};

            let committed = corpus::load(stringify!($target));
            assert!(!committed.is_empty());
            for input in [committed, $target::seeds()].concat() {
                let outcome = std::panic::catch_unwind(|| $target::check(&input));
                assert!(outcome.is_ok(), "on b\"{}\"", input.escape_ascii());
            }
        }
    )*};
}

replay! {
    batches_keep_their_properties: batches,
    fetch_responses_keep_their_properties: fetch_stream,
    group_metadata_keeps_its_properties: groups,
    logins_keep_their_properties: logins,
    messages_keep_their_properties: messages,
    schemas_keep_their_properties: schemas,
    text_keeps_its_properties: text,
}
