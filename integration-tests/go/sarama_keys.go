package main

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"
)

const placedKeys = 200

var saramaPartitioners = map[string]sarama.PartitionerConstructor{
	"hash":        sarama.NewHashPartitioner,
	"reference":   sarama.NewReferenceHashPartitioner,
	"round-robin": sarama.NewRoundRobinPartitioner,
}

// placeKeys writes keyed records with one of sarama's partitioners, and prints the partition and
// the key of each. The first key is empty. It joins no group.
func placeKeys(ctx context.Context, opts options) error {
	partitioner, ok := saramaPartitioners[opts.partitioner]
	if !ok {
		return fmt.Errorf("unknown partitioner %q", opts.partitioner)
	}
	config := sarama.NewConfig()
	config.Producer.Partitioner = partitioner
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(opts.brokers, config)
	if err != nil {
		return err
	}
	keys := []string{""}
	for len(keys) < placedKeys {
		keys = append(keys, fmt.Sprintf("é-user-%d", len(keys)))
	}
	var messages []*sarama.ProducerMessage
	for _, key := range keys {
		messages = append(messages, &sarama.ProducerMessage{Topic: opts.topic, Key: sarama.StringEncoder(key)})
	}
	if err := producer.SendMessages(messages); err != nil {
		return err
	}
	for i, message := range messages {
		fmt.Printf("%d %s\n", message.Partition, keys[i])
	}
	<-ctx.Done()
	return producer.Close()
}
