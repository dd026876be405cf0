// Command member is one member of a consumer group, on sarama or franz-go.
//
// It prints the value of each record on a line of its own, and logs to standard error. It commits
// all that it has printed before it gives up a partition. SIGTERM makes it leave the group.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const (
	// A member hears of a rebalance from a heartbeat, so a short interval keeps the tests short.
	heartbeatInterval = 300 * time.Millisecond
	// A busy machine must not cost a member its session.
	sessionTimeout = 45 * time.Second
)

type options struct {
	brokers  []string
	group    string
	topic    string
	clientID string
	assignor string
	release  string
	latest   bool

	partitioner string
	reportPort  string
}

func main() {
	var opts options
	library := flag.String("library", "", "sarama or franz-go")
	brokers := flag.String("brokers", "", "the bootstrap brokers, separated by commas")
	flag.StringVar(&opts.group, "group", "", "the group to join")
	flag.StringVar(&opts.topic, "topic", "", "the topic to subscribe to")
	flag.StringVar(&opts.clientID, "client-id", "member", "the client id")
	flag.StringVar(&opts.assignor, "assignor", "", "the one assignor to offer, or server for KIP-848")
	flag.StringVar(&opts.release, "release", "", "the Kafka release that sarama assumes, if not its default")
	flag.BoolVar(&opts.latest, "latest", false, "start a partition that has no offset at its end")
	flag.StringVar(&opts.partitioner, "partitioner", "", "write keys with this partitioner of sarama, and join no group")
	flag.StringVar(&opts.reportPort, "report-port", "", "report each record of sarama to this loopback port, and split -topic at commas")
	flag.Parse()
	opts.brokers = strings.Split(*brokers, ",")

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *library, opts); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, library string, opts options) error {
	switch library {
	case "sarama":
		if opts.partitioner != "" {
			return placeKeys(ctx, opts)
		}
		if opts.reportPort != "" {
			return runReporting(ctx, opts)
		}
		return runSarama(ctx, opts)
	case "franz-go":
		return runFranz(ctx, opts)
	default:
		return fmt.Errorf("unknown library %q", library)
	}
}
