// Command kfake runs franz-go's implementation of a Kafka cluster, with three brokers on loopback.
//
// It prints their addresses on one line, and serves until it is killed. It is a module of its own,
// because kfake builds only with the release of franz-go that it was made for.
package main

import (
	"flag"
	"fmt"
	"log"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// What Redpanda offered in December 2024: each API, and its highest version.
var redpanda = map[kmsg.Key]int16{
	kmsg.Produce: 7, kmsg.Fetch: 11, kmsg.ListOffsets: 4, kmsg.Metadata: 8,
	kmsg.OffsetForLeaderEpoch: 4, kmsg.ApiVersions: 3, kmsg.SASLHandshake: 1, kmsg.SASLAuthenticate: 2,

	kmsg.FindCoordinator: 3, kmsg.JoinGroup: 6, kmsg.SyncGroup: 4, kmsg.Heartbeat: 4, kmsg.LeaveGroup: 4,
	kmsg.OffsetCommit: 8, kmsg.OffsetFetch: 7, kmsg.OffsetDelete: 0,
	kmsg.DescribeGroups: 5, kmsg.ListGroups: 4, kmsg.DeleteGroups: 2,

	kmsg.InitProducerID: 3, kmsg.AddPartitionsToTxn: 3, kmsg.AddOffsetsToTxn: 1,
	kmsg.TxnOffsetCommit: 3, kmsg.EndTxn: 3,

	kmsg.CreateTopics: 6, kmsg.DeleteTopics: 5, kmsg.CreatePartitions: 3, kmsg.DeleteRecords: 2,
	kmsg.DescribeConfigs: 4, kmsg.AlterConfigs: 2, kmsg.IncrementalAlterConfigs: 1, kmsg.DescribeLogDirs: 2,
	kmsg.DescribeACLs: 2, kmsg.CreateACLs: 2, kmsg.DeleteACLs: 2,
}

func main() {
	asRedpanda := flag.Bool("redpanda-versions", false, "offer only the APIs and versions of Redpanda")
	flag.Parse()

	options := []kfake.Opt{
		kfake.NumBrokers(3),
		// A member hears of a rebalance from a heartbeat, so a short interval keeps the tests short.
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "300"}),
	}
	if *asRedpanda {
		var offered kversion.Versions
		for api, highest := range redpanda {
			offered.SetMaxKeyVersion(api.Int16(), highest)
		}
		options = append(options, kfake.MaxVersions(&offered))
	}
	cluster, err := kfake.NewCluster(options...)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(cluster.ListenAddrs(), ","))
	select {}
}
