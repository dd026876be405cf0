//! The plain codecs against the serializers of Java's client.

use std::borrow::Borrow;
use std::fmt::Debug;

use serde_json::json;
use steady_kafka::codec::{Codec, Field, I16, I32, I64, Output, Utf8};
use steady_kafka_integration_tests::V4_4;

use super::{ask, from_base64, items};

async fn agree<C>(codec: C, value: &C::Borrowed, theirs: &[u8])
where
    C: Codec<Borrowed: PartialEq + Debug, Owned: Borrow<C::Borrowed>>,
{
    let (field, mut ours) = (Field::key("t"), Output::new());
    codec.encode(value, field, &mut ours).await.unwrap();
    assert_eq!(ours.bytes(), theirs, "{value:?}");
    let decoded = codec.decode(theirs, field, &()).await.unwrap();
    assert_eq!(decoded.borrow(), value);
}

#[tokio::test]
async fn integers_and_text_have_the_bytes_that_java_gives_them() {
    let numbers = [
        0,
        -1,
        258,
        -32768,
        1 << 31,
        0x0102_0304_0506_0708,
        i64::MIN,
        i64::MAX,
    ];
    let texts = ["", "naïve", "\0", "🦀"];
    let cases = [&numbers.map(|it| json!(it))[..], &texts.map(|it| json!(it))].concat();
    let answers = ask(V4_4, include_str!("Serializers.java"), &[], &cases).await;
    let mut answers = items(&answers).iter().map(from_base64);
    for number in numbers {
        agree(I16, &(number as i16), &answers.next().unwrap()).await;
        agree(I32, &(number as i32), &answers.next().unwrap()).await;
        agree(I64, &number, &answers.next().unwrap()).await;
    }
    for text in texts {
        agree(Utf8, text, &answers.next().unwrap()).await;
    }
}
