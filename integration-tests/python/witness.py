"""Confluent's serializers for Avro, JSON Schema and Protobuf, as a witness.

It reads one request as JSON from standard input, and prints the answer as JSON. The library of the
integration tests makes the requests, in src/schemas/confluent.rs, and documents them.
"""

import datetime
import decimal
import importlib
import json
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import schema_registry
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

Encoder = Callable[[Any, SerializationContext], Any]
Decoder = Callable[[bytes, SerializationContext], Any]

# The values of Avro that JSON lacks: a tag, a type, and the ways from and to text.
TAGGED: list[tuple[str, type, Callable[[str], Any], Callable[[Any], str]]] = [
    ("$bytes", bytes, bytes.fromhex, bytes.hex),
    ("$decimal", decimal.Decimal, decimal.Decimal, str),
    ("$uuid", uuid.UUID, uuid.UUID, str),
    ("$datetime", datetime.datetime, datetime.datetime.fromisoformat, datetime.datetime.isoformat),
    ("$date", datetime.date, datetime.date.fromisoformat, datetime.date.isoformat),
    ("$time", datetime.time, datetime.time.fromisoformat, datetime.time.isoformat),
]


@dataclass
class Request:
    action: str
    format: str
    url: str
    topic: str
    is_key: bool
    schema: str | None
    references: list[tuple[str, str, int]]
    imports: dict[str, str]
    message: str
    strategy: str
    header_framing: bool
    config: dict[str, Any]
    items: list[Any]

    def registry(self) -> Any:
        return SchemaRegistryClient({"url": self.url})

    def own_schema(self, schema_type: str) -> Schema | None:
        references = [SchemaReference(*reference) for reference in self.references]
        return None if self.schema is None else Schema(self.schema, schema_type, references)

    def settings(self) -> dict[str, Any]:
        settings = {"subject.name.strategy.type": self.strategy, **self.config}
        if self.header_framing and self.action == "encode":
            settings["schema.id.serializer"] = schema_registry.header_schema_id_serializer
        return settings

    def context(self, headers: list[tuple[str, Any]]) -> SerializationContext:
        part = MessageField.KEY if self.is_key else MessageField.VALUE
        return SerializationContext(self.topic, part, headers)


def untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$union" in value:
        branch, inner = value["$union"]
        return branch, untagged(inner)
    for tag, _, parse, _ in TAGGED:
        if tag in value:
            return parse(value[tag])
    return {name: untagged(item) for name, item in value.items()}


def tagged(value: Any) -> dict[str, str]:
    return next({tag: show(value)} for tag, kind, _, show in TAGGED if isinstance(value, kind))


def avro_encoder(request: Request) -> Encoder:
    from confluent_kafka.schema_registry.avro import AvroSerializer

    encode = AvroSerializer(request.registry(), request.own_schema("AVRO"), conf=request.settings())
    return lambda value, context: encode(untagged(value), context)


def avro_decoder(request: Request) -> Any:
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    return AvroDeserializer(request.registry(), request.own_schema("AVRO"), conf=request.settings())


def json_encoder(request: Request) -> Any:
    from confluent_kafka.schema_registry.json_schema import JSONSerializer

    return JSONSerializer(request.own_schema("JSON"), request.registry(), conf=request.settings())


def json_decoder(request: Request) -> Any:
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer

    schema, registry = request.own_schema("JSON"), request.registry()
    return JSONDeserializer(schema, schema_registry_client=registry, conf=request.settings())


def built_in_files() -> Any:
    """The files that Confluent's clients import without a reference."""
    from google.protobuf import descriptor_pb2

    common = importlib.import_module("confluent_kafka.schema_registry.common.protobuf")
    modules = (module for name, module in vars(common).items() if name.endswith("_pb2"))
    files = {module.DESCRIPTOR.name: module.DESCRIPTOR.serialized_pb for module in modules}
    return descriptor_pb2.FileDescriptorSet(
        file=map(descriptor_pb2.FileDescriptorProto.FromString, files.values())
    )


def compiled(request: Request) -> Any:
    """What protoc makes of the schema and of all that it imports."""
    from google.protobuf import descriptor_pb2
    from grpc_tools import protoc

    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        for name, text in {**request.imports, "main.proto": request.schema or ""}.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text, encoding="utf-8")
        (home / "built-in").write_bytes(built_in_files().SerializeToString())
        options = [f"--descriptor_set_in={home}/built-in", f"--descriptor_set_out={home}/out"]
        if protoc.main(["protoc", f"-I{home}", "--include_imports", *options, "main.proto"]):
            sys.exit("protoc failed")
        return descriptor_pb2.FileDescriptorSet.FromString((home / "out").read_bytes())


def message_class(request: Request) -> Any:
    from google.protobuf import descriptor_pool, message_factory

    pool = descriptor_pool.Default()
    for file in compiled(request).file:
        if file.name == "main.proto" or file.name in request.imports:
            pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(request.message))


def protobuf_encoder(request: Request) -> Encoder:
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
    from google.protobuf.json_format import ParseDict

    message = message_class(request)
    encode = ProtobufSerializer(message, request.registry(), request.settings())
    return lambda value, context: encode(ParseDict(value, message()), context)


def protobuf_decoder(request: Request) -> Decoder:
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf.json_format import MessageToDict

    # Without a registry it would not look at the id or the message indexes.
    decode = ProtobufDeserializer(message_class(request), request.settings(), request.registry())
    return lambda payload, context: MessageToDict(decode(payload, context))


def encode_all(request: Request) -> list[Any]:
    encode = {"avro": avro_encoder, "json": json_encoder, "protobuf": protobuf_encoder}[request.format](
        request
    )
    records = []
    for value in request.items:
        headers: list[tuple[str, Any]] = []
        payload = encode(value, request.context(headers))
        records.append({"bytes": list(payload), "headers": [(name, list(it)) for name, it in headers]})
    return records


def decode_all(request: Request) -> list[Any]:
    decode = {"avro": avro_decoder, "json": json_decoder, "protobuf": protobuf_decoder}[request.format](
        request
    )
    values = []
    for record in request.items:
        headers = [(name, bytes(value)) for name, value in record["headers"]]
        values.append(decode(bytes(record["bytes"]), request.context(headers)))
    return values


def descriptors(request: Request) -> list[Any]:
    files = built_in_files() if request.schema is None else compiled(request)
    return list(files.SerializeToString())


def main() -> None:
    request = Request(**json.load(sys.stdin.buffer))
    act = {"encode": encode_all, "decode": decode_all, "descriptors": descriptors}[request.action]
    json.dump(act(request), sys.stdout, default=tagged)


if __name__ == "__main__":
    main()
