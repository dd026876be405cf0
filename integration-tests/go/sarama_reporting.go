package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// runReporting is a member that reports each record to a test, as src/peer/reporting.rs describes.
// It outlasts outages of the brokers.
func runReporting(ctx context.Context, opts options) error {
	sarama.Logger = log.Default()
	config, err := saramaConfig(opts)
	if err != nil {
		return err
	}
	config.Metadata.AllowAutoTopicCreation = false
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	// The defaults would keep the rest of the group waiting through several faults.
	config.Consumer.Group.Heartbeat.Interval = time.Second
	config.Consumer.Group.Session.Timeout = 6 * time.Second
	config.Consumer.Group.Rebalance.Timeout = 8 * time.Second
	config.Net.ReadTimeout = 10 * time.Second

	test, err := net.Dial("tcp", net.JoinHostPort("127.0.0.1", opts.reportPort))
	if err != nil {
		return err
	}
	group, err := sarama.NewConsumerGroup(opts.brokers, opts.group, config)
	if err != nil {
		return err
	}
	handler := &reporter{test: test}
	for ctx.Err() == nil {
		if err := group.Consume(ctx, strings.Split(opts.topic, ","), handler); err != nil {
			log.Print(err)
			time.Sleep(250 * time.Millisecond)
		}
	}
	return group.Close()
}

// reporter lets sarama commit a record only after the test has answered the report of it.
type reporter struct {
	// sarama consumes each claim in a goroutine of its own.
	turn sync.Mutex
	test net.Conn
}

func (*reporter) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*reporter) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (r *reporter) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if err := r.report(message); err != nil {
			return err
		}
		session.MarkMessage(message, "")
	}
	return nil
}

func (r *reporter) report(message *sarama.ConsumerMessage) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	_, err := fmt.Fprintf(r.test, "%s %d %d %s\n", message.Topic, message.Partition, message.Offset, message.Value)
	if err == nil {
		_, err = io.ReadFull(r.test, make([]byte, 1))
	}
	return err
}
