// Probe times a TCP echo about once a millisecond, and prints the result as
// JSON. Bench starts it.
//
// It sends on schedule, answered or not, so that a stall weighs in the
// percentiles by its length and not as one slow sample.
package main

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

const (
	interval = time.Millisecond
	// patience is how long the last answer may take.
	patience = 5 * time.Second
)

func main() {
	log.SetFlags(0)
	address := flag.String("echo", "", "the echo's `address`")
	duration := flag.Duration("duration", time.Second, "how long to probe")
	flag.Parse()
	traffic, err := probe(*address, *duration)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(traffic)
	}
	if err != nil {
		log.Fatal("probe: ", err)
	}
}

func probe(address string, d time.Duration) (measure.Traffic, error) {
	c, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return measure.Traffic{}, err
	}
	defer c.Close()
	recorder, start := measure.NewRecorder(), time.Now()
	if err := c.SetDeadline(start.Add(d + patience)); err != nil {
		return measure.Traffic{}, err
	}
	go sendStamps(c, start, d)
	for {
		var stamp time.Duration
		if err := binary.Read(c, binary.NativeEndian, &stamp); err != nil {
			return measure.Traffic{}, fmt.Errorf("the echo stopped answering: %w", err)
		}
		recorder.Answered(time.Since(start) - stamp)
		if stamp >= d {
			return recorder.Traffic(time.Since(start)), nil
		}
	}
}

// sendStamps sends the time since start, up to the first that is past d.
// The reader notices if it fails.
func sendStamps(w io.Writer, start time.Time, d time.Duration) {
	for range time.Tick(interval) {
		stamp := time.Since(start)
		if binary.Write(w, binary.NativeEndian, stamp) != nil || stamp >= d {
			return
		}
	}
}
