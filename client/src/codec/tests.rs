use futures::FutureExt;

use super::*;

fn encode<C: Codec>(codec: C, value: &C::Borrowed) -> Vec<u8> {
    let mut output = Output::new();
    let done = (codec.encode(value, Field::value("t"), &mut output)).now_or_never();
    done.unwrap().unwrap();
    output.take_bytes()
}

fn decode<C: Codec>(codec: C, bytes: &[u8]) -> Result<C::Owned, ErrorKind> {
    let done = codec.decode(bytes, Field::value("t"), &()).now_or_never();
    done.unwrap().map_err(|error| error.kind())
}

#[test]
fn integers_are_big_endian_and_of_exactly_their_size() {
    assert_eq!(encode(I16, &-2), [0xff, 0xfe]);
    assert_eq!(encode(I32, &258), [0, 0, 1, 2]);
    assert_eq!(decode(I64, &encode(I64, &i64::MIN)), Ok(i64::MIN));
    for size in [0, 3, 5, 8] {
        assert_eq!(decode(I32, &vec![0; size]), Err(ErrorKind::Invalid));
    }
}

#[test]
fn text_that_is_not_utf8_is_invalid_and_empty_text_is_not() {
    assert_eq!(decode(Utf8, b"a\xff"), Err(ErrorKind::Invalid));
    assert_eq!(decode(Utf8, b""), Ok(String::new()));
    assert_eq!(decode(Bytes, b"a\xff"), Ok(b"a\xff".to_vec()));
}

#[cfg(feature = "json")]
#[test]
fn json_with_a_tail_or_without_an_end_is_invalid() {
    let codec = Json::<serde_json::Value>::new();
    assert_eq!(encode(codec, &decode(codec, b" [1]\n").unwrap()), b"[1]");
    for bad in [&b"[1] 2"[..], b"", b"[1", &[b'['; 100_000]] {
        assert_eq!(decode(codec, bad), Err(ErrorKind::Invalid));
    }
}

#[test]
fn a_header_that_a_codec_sets_replaces_those_that_were_copied() {
    let copied = [(&b"id"[..], Some(&b"old"[..])), (b"other", None)];
    let mut output = Output::with_headers(copied);
    assert_eq!(output.last("id"), Some(&b"old"[..]));
    output.set_header("id", *b"new");
    let headers: Vec<_> = output.headers().collect();
    assert_eq!(headers, [copied[1], (b"id", Some(b"new"))]);
}

#[test]
fn only_an_unavailable_service_is_worth_a_retry() {
    assert!(unavailable("down").is_retriable());
    assert!(!invalid("wrong").is_retriable());
}
