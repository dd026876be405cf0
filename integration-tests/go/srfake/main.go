// Command srfake runs franz-go's model of Confluent's schema registry, which has GUIDs and contexts.
//
// It prints its URL, which is on loopback, and serves until it is killed.
package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/sr/srfake"
)

func main() {
	fmt.Println(srfake.New().URL())
	select {}
}
