package main

import (
	"bytes"
	"context"
	"log"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const buffered = 100_000

// A slot is a record that is sent again and again, so that sending allocates nothing.
type slot struct {
	record kgo.Record
	sent   time.Time
	busy   atomic.Bool
	settle func(*kgo.Record, error)
}

func produce() {
	text, err := os.ReadFile(*payload)
	check(err)
	values := bytes.Split(bytes.TrimRight(text, "\n"), []byte{'\n'})
	names := make([][]byte, *keys)
	for n := range names {
		names[n] = []byte("key-" + strconv.Itoa(n))
	}
	compression, known := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[*codec]
	if !known {
		log.Fatalf("unknown codec %q", *codec)
	}

	began := time.Now()
	// Idempotence is on by default.
	client := connect(
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(compression),
		kgo.StreamingCompression(),
		kgo.ProducerLinger(5*time.Millisecond),
		kgo.MaxBufferedRecords(buffered),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)),
	)
	defer client.Close()

	// The client calls promises one at a time, so they share these without a lock.
	var latencies []time.Duration
	stored, finished := 0, make(chan struct{})
	newSlot := func() *slot {
		s := new(slot)
		s.settle = func(_ *kgo.Record, err error) {
			check(err)
			if *rate > 0 {
				latencies = append(latencies, time.Since(s.sent))
			}
			s.busy.Store(false)
			if stored++; stored == *records {
				close(finished)
			}
		}
		return s
	}
	// A paced run has few records under way, and is not charged for the memory of more.
	slots := make([]*slot, buffered*5/4)
	if *rate > 0 {
		slots = slots[:min(len(slots), *rate/4+1)]
	}

	ctx, first, total := context.Background(), time.Now(), 0
	var key, value, place int
	for index := range *records {
		s := slots[place]
		if s == nil || s.busy.Load() {
			s = newSlot()
			slots[place] = s
		}
		s.busy.Store(true)
		s.record = kgo.Record{Topic: *topic, Key: names[key], Value: values[value]}
		if *rate > 0 {
			time.Sleep(time.Until(first.Add(time.Duration(index) * time.Second / time.Duration(*rate))))
			s.sent = time.Now()
		}
		client.Produce(ctx, &s.record, s.settle)
		total += len(values[value])
		key, value, place = after(key, len(names)), after(value, len(values)), after(place, len(slots))
	}
	check(client.Flush(ctx))
	<-finished
	report(began, stored, total, latencies)
}

// after is the next index in a cycle, without a division.
func after(index, length int) int {
	if index+1 == length {
		return 0
	}
	return index + 1
}
