//go:build linux

// Machineload is a client that dials through DUET_LINK, for the cases in which both programs are on one machine.
// It prints its result as JSON, with its own CPU time. Bench starts it.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/stream"
	"github.com/duet/duet/examples/hello/gnethello"
	"github.com/duet/duet/libos"
)

var (
	server      = flag.String("server", "", "the server's `address`")
	protocol    = flag.String("protocol", "echo", "the `kind` of server: echo (of 64 bytes), fasthttp or stream")
	connections = flag.Int("connections", 1, "how many connections fasthttp keeps busy")
	reconnect   = flag.Bool("reconnect", false, "open a connection for each echo")
	pause       = flag.Duration("pause", 0, "how long to sleep between requests")
	duration    = flag.Duration("duration", time.Second, "how long to go on")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	before := cpuTime()
	traffic, err := run()
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(measure.Sample{Traffic: traffic, Usage: measure.Usage{ServerCPU: cpuTime() - before}})
	}
	if err != nil {
		log.Fatal("machineload: ", err)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func dial(address string) (net.Conn, error) {
	return libos.DialContext(context.Background(), "tcp", address)
}

func run() (measure.Traffic, error) {
	switch *protocol {
	case "echo":
		return repeat(1, newEcho)
	case "fasthttp":
		return repeat(*connections, newGet)
	case "stream":
		c, err := dial(*server)
		if err != nil {
			return measure.Traffic{}, err
		}
		defer c.Close()
		return stream.Drain(c, *duration)
	}
	return measure.Traffic{}, fmt.Errorf("--protocol %q is unknown; use echo, fasthttp or stream", *protocol)
}

// repeat has each client make at least one request.
func repeat(clients int, newClient func() (request func() error)) (measure.Traffic, error) {
	var mu sync.Mutex
	var running sync.WaitGroup
	recorder, failures, start := measure.NewRecorder(), make([]error, clients), time.Now()
	for i := range clients {
		running.Go(func() {
			request := newClient()
			for began := time.Since(start); failures[i] == nil; {
				failures[i] = request()
				now := time.Since(start)
				mu.Lock()
				recorder.Answered(now - began)
				mu.Unlock()
				if began = now; now >= *duration {
					return
				}
				if *pause > 0 {
					time.Sleep(*pause)
					began = time.Since(start)
				}
			}
		})
	}
	running.Wait()
	return recorder.Traffic(time.Since(start)), errors.Join(failures...)
}

var errWrongAnswer = errors.New("the answer is wrong")

func newEcho() func() error {
	var c net.Conn
	message, answer := make([]byte, 64), make([]byte, 64)
	image.Noise(message)
	return func() (err error) {
		if c == nil {
			if c, err = dial(*server); err != nil {
				return err
			}
		}
		message[0]++
		if _, err = c.Write(message); err == nil {
			_, err = io.ReadFull(c, answer)
		}
		if err == nil && !bytes.Equal(message, answer) {
			err = errWrongAnswer
		}
		if *reconnect {
			err, c = errors.Join(err, c.Close()), nil
		}
		return err
	}
}

func newGet() func() error {
	client := &fasthttp.HostClient{Addr: *server, Dial: dial, NoDefaultUserAgentHeader: true}
	request, response := new(fasthttp.Request), new(fasthttp.Response)
	request.SetRequestURI("http://" + *server + "/")
	return func() error {
		err := client.Do(request, response)
		if err == nil && string(response.Body()) != gnethello.Body {
			err = errWrongAnswer
		}
		return err
	}
}
