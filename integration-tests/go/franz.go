package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func runFranz(ctx context.Context, opts options) error {
	config, err := franzConfig(opts)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(config...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		for record := range fetches.RecordsAll() {
			fmt.Printf("%s\n", record.Value)
			client.MarkCommitRecords(record)
		}
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			return err
		}
		client.AllowRebalance()
	}
	return nil
}

func franzConfig(opts options) ([]kgo.Opt, error) {
	config := []kgo.Opt{
		kgo.SeedBrokers(opts.brokers...),
		kgo.ClientID(opts.clientID),
		kgo.ConsumerGroup(opts.group),
		kgo.ConsumeTopics(opts.topic),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.SessionTimeout(sessionTimeout),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
		// With these two, a revocation waits for the polled records and then commits them.
		kgo.BlockRebalanceOnPoll(),
		kgo.AutoCommitMarks(),
	}
	if opts.latest {
		config = append(config, kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()))
	}
	switch opts.assignor {
	case "cooperative-sticky":
		return append(config, kgo.Balancers(kgo.CooperativeStickyBalancer())), nil
	case "server":
		return append(config, kgo.ServerSideBalancer()), nil
	default:
		return nil, fmt.Errorf("unknown assignor %q", opts.assignor)
	}
}
