// The work of `steady bench`, with its flags and its output, done by franz-go.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	brokers = flag.String("b", "", "bootstrap brokers")
	topic   = flag.String("t", "", "the topic")
	records = flag.Int("records", 0, "how many records")
	payload = flag.String("payload", "", "a file whose lines are the values")
	keys    = flag.Int("keys", 1, "how many keys")
	codec   = flag.String("z", "none", "the compression")
	rate    = flag.Int("rate", 0, "records a second")
	group   = flag.String("G", "", "the group to join")

	security []kgo.Opt
)

func main() {
	log.SetFlags(0)
	// Collecting a quarter as often as the default saves CPU, and costs memory.
	debug.SetGCPercent(400)
	flag.Func("X", "security.protocol=ssl or ssl.ca.location=FILE", property)
	run := map[string]func(){"bench produce": produce, "bench consume": consume, "--version": version}
	words := min(3, len(os.Args))
	command, known := run[strings.Join(os.Args[1:words], " ")]
	if !known {
		log.Fatal("expected `bench produce`, `bench consume` or `--version`")
	}
	check(flag.CommandLine.Parse(os.Args[words:]))
	command()
}

func property(text string) error {
	if text == "security.protocol=ssl" {
		return nil
	}
	file, known := strings.CutPrefix(text, "ssl.ca.location=")
	if !known {
		return fmt.Errorf("unknown property")
	}
	pem, err := os.ReadFile(file)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	security = append(security, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	return err
}

func connect(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(strings.Split(*brokers, ",")...))
	client, err := kgo.NewClient(append(options, security...)...)
	check(err)
	return client
}

func report(began time.Time, count, bytes int, latencies []time.Duration) {
	figures := map[string]any{"records": count, "bytes": bytes, "seconds": time.Since(began).Seconds()}
	if n := len(latencies); n > 0 {
		slices.Sort(latencies)
		figures["p50_ms"] = latencies[n/2].Seconds() * 1e3
		figures["p99_ms"] = latencies[n*99/100].Seconds() * 1e3
	}
	check(json.NewEncoder(os.Stdout).Encode(figures))
}

func version() {
	build, _ := debug.ReadBuildInfo()
	for _, module := range build.Deps {
		if strings.HasSuffix(module.Path, "/franz-go") {
			fmt.Println("franz-go", strings.TrimPrefix(module.Version, "v"))
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
