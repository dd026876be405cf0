// One member of a consumer group, on kafkajs. Takes the brokers, the group, the topic and a client id.
//
// It prints the value of each record on a line of its own, and logs to standard error. It commits
// all that it has printed before it gives up a partition. SIGTERM makes it leave the group.

import process from "node:process";
import kafkajs from "kafkajs";

const [brokers, groupId, topic, clientId] = process.argv.slice(2);

const kafka = new kafkajs.Kafka({
  brokers: brokers.split(","),
  clientId,
  // The default of one second is too short for a busy machine.
  connectionTimeout: 30_000,
  logCreator: () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`),
});

// kafkajs hears of a rebalance from a heartbeat, which it sends only between fetches.
const consumer = kafka.consumer({ groupId, heartbeatInterval: 300, maxWaitTimeInMs: 300 });
consumer.on(consumer.events.CRASH, ({ payload }) => {
  if (!payload.restart) {
    process.exit(1);
  }
});
process.once("SIGTERM", () => consumer.disconnect());

await consumer.connect();
await consumer.subscribe({ topics: [topic], fromBeginning: true });
await consumer.run({
  eachMessage: async ({ message }) => {
    process.stdout.write(`${message.value}\n`);
  },
});
