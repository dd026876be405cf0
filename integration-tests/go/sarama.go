package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/IBM/sarama"
)

var saramaAssignors = map[string]func() sarama.BalanceStrategy{
	"range":              sarama.NewBalanceStrategyRange,
	"sticky":             sarama.NewBalanceStrategySticky,
	"cooperative-sticky": sarama.NewBalanceStrategyCooperativeSticky,
}

func runSarama(ctx context.Context, opts options) error {
	sarama.Logger = log.Default()
	config, err := saramaConfig(opts)
	if err != nil {
		return err
	}
	group, err := sarama.NewConsumerGroup(opts.brokers, opts.group, config)
	if err != nil {
		return err
	}
	// Consume returns at each eager rebalance.
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{opts.topic}, printer{})
	}
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	return errors.Join(err, group.Close())
}

func saramaConfig(opts options) (*sarama.Config, error) {
	assignor, ok := saramaAssignors[opts.assignor]
	if !ok {
		return nil, fmt.Errorf("unknown assignor %q", opts.assignor)
	}
	config := sarama.NewConfig()
	config.ClientID = opts.clientID
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	config.Consumer.Group.Session.Timeout = sessionTimeout
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{assignor()}
	if !opts.latest {
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
	}
	var err error
	if opts.release != "" {
		config.Version, err = sarama.ParseKafkaVersion(opts.release)
	}
	return config, err
}

// printer leaves the commits to sarama, which makes them each second and when a claim ends.
type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Printf("%s\n", message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}
