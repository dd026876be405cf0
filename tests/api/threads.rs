//! Every handle can be shared between threads, and every future spawned. The compiler checks this
//! file, and none of it runs.

use std::time::Duration;

use futures::Stream;
use steady_kafka::admin::*;
use steady_kafka::doctor::{Doctor, KeyPlacement};
use steady_kafka::*;

const fn shared<T: Send + Sync + Unpin + 'static>() {}
const fn stream<T: Stream + Send + Unpin>() {}

macro_rules! all {
    ($check:ident: $($type:ty)*) => { const _: () = { $($check::<$type>();)* }; };
}

all!(shared: Client ClientBuilder Error Admin Doctor Sasl Tls Problem TopicPartition);
all!(shared: Producer ProducerBuilder Receipt TransactionalProducer Transaction<'static>);
all!(shared: Consumer ConsumerBuilder Control Delivery Batch Event Message Messages Health);
all!(shared: Reader ReaderBuilder Runner HandlerError Pipe PipeTransaction<'static>);
all!(shared: ShareConsumer ShareConsumerBuilder ShareDelivery Record<'static>);
all!(stream: Consumer Reader ShareConsumer);

fn any<T>() -> T {
    unreachable!()
}

/// Awaits each call inside a spawned task, which is also what finds a lifetime that is too narrow.
macro_rules! spawned {
    ($($type:ty: $($method:ident($($argument:expr),*))*;)*) => {
        $($(const _: fn() = || {
            tokio::spawn(async {
                #[allow(unused_mut)]
                let mut receiver: $type = any();
                let _ = receiver.$method($($argument),*).await;
            });
        };)*)*
    };
}

const D: Duration = Duration::ZERO;

fn list<T>() -> Vec<T> {
    any()
}

spawned! {
    ClientBuilder: connect();
    Producer: send(any()) enqueue(any()) flush() close(D) guarantees("t");
    ProducerBuilder: transactional(&String::new());
    TransactionalProducer: begin() outcome() close(D);
    Transaction<'_>: enqueue(any()) send(any()) aborted() commit() abort();
    ConsumerBuilder: join();
    Consumer: recv() next_event() close(D);
    Control: commit();
    Delivery: revoked();
    Batch: revoked();
    ReaderBuilder: open();
    Reader: recv() next_batch();
    Runner: run(async |_| Ok(()));
    Pipe: begin() close(D);
    PipeTransaction<'_>: next() enqueue(any()) commit();
    ShareConsumerBuilder: join();
    ShareConsumer: recv() flush() close(D);
    Doctor: run();
    steady_kafka::admin::LagMonitor: look() measure() watch_for(D);
    Admin: create_topics(list()) delete_topics(["t"]) describe_topics(["t"]) list_topics()
        add_partitions([("t", 1)]) alter_configs(list()) describe_configs(list())
        list_groups() describe_groups(["g"]) delete_groups(["g"]) remove_members("g", ["m"])
        group_offsets("g") group_lag("g") alter_group_offsets("g", list())
        delete_group_offsets("g", list()) list_offsets(list()) delete_records(list())
        alter_quotas(list::<(_, String, _)>()) list_quotas() reassign(list())
        list_reassignments() cancel_reassignments(list()) elect_leaders(any(), list())
        create_acls(list()) delete_acls(list()) list_acls() list_users()
        set_passwords(any(), [("u", "p")]) delete_passwords(any(), ["u"]) describe_cluster()
        describe_log_dirs() move_to_log_dir(0, "d", list()) describe_producers(list())
        list_transactions() describe_transactions(["x"]) fence_producers(["x"]);
}

const _: fn() = || {
    tokio::spawn(async { Pipe::new(any(), &String::new()).await });
    tokio::spawn(async { Pipe::with_producer(any(), any()).await });
    tokio::spawn(async { KeyPlacement::sample(&any(), "t").await });
};
