package main

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func consume() {
	began := time.Now()
	// Checksums are verified by default, and reading begins at the start.
	options := []kgo.Opt{
		kgo.ConsumeTopics(*topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.WithPools(&pools{}),
	}
	if *group != "" {
		options = append(options, kgo.ConsumerGroup(*group))
	}
	client := connect(options...)
	defer client.Close()

	ctx, count, bytes := context.Background(), 0, 0
	for count < *records {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			count += len(partition.Records)
			for _, record := range partition.Records {
				bytes += len(record.Value)
				record.Recycle()
			}
		})
	}
	if *group != "" {
		check(client.CommitUncommittedOffsets(ctx))
	}
	report(began, count, bytes, nil)
}

// pools spares the client an allocation for each batch that it inflates and decodes.
type pools struct {
	decoded  shelves[kgo.Record]
	inflated shelves[byte]
}

var (
	_ kgo.PoolRecords         = (*pools)(nil)
	_ kgo.PoolDecompressBytes = (*pools)(nil)
)

func (p *pools) GetRecords(count int) []kgo.Record { return p.decoded.take(count) }
func (p *pools) PutRecords(used []kgo.Record)      { p.decoded.give(used) }
func (p *pools) PutDecompressBytes(used []byte)    { p.inflated.give(used) }
func (p *pools) GetDecompressBytes(from []byte, _ kgo.CompressionCodecType) []byte {
	return p.inflated.take(len(from) * 4)
}

// shelves sorts slices by powers of two. The client zeroes all of a slice when it gives it back,
// so one that is far too large would be slow.
type shelves[T any] [64]sync.Pool

func (s *shelves[T]) take(length int) []T {
	power := bits.Len(uint(length))
	if used := s[power].Get(); used != nil {
		return used.([]T)[:0]
	}
	return make([]T, 0, 1<<power)
}

func (s *shelves[T]) give(used []T) {
	if power := bits.Len(uint(cap(used))) - 1; power >= 0 {
		s[power].Put(used)
	}
}
