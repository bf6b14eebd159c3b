package load

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// Patience bounds one exchange. It is there to end a hang, not to judge speed.
const Patience = 30 * time.Second

var (
	clients  = flag.Int("clients", 8, "how many clients run at once")
	duration = flag.Duration("duration", time.Second, "how long the round lasts; each client makes at least one exchange")
	control  = flag.String("control", "", "stay, and run a round for each GET /DURATION on this `address`")
)

// A Client makes one exchange at a time, and checks the answer.
type Client interface {
	Exchange() error
	io.Closer
}

type traffic struct {
	Requests int           `json:"requests"`
	Elapsed  time.Duration `json:"elapsed_ns"`
	P50      time.Duration `json:"p50_ns"`
	P99      time.Duration `json:"p99_ns"`
}

// Run runs the rounds that the flags ask for, with new clients for each.
func Run(connect func() (Client, error)) error {
	if *control == "" {
		return report(os.Stdout, connect, *duration)
	}
	listener, err := net.Listen("tcp", *control)
	if err != nil {
		return err
	}
	Ready(listener.Addr())
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, err := time.ParseDuration(r.URL.Path[1:])
		if err == nil {
			err = report(w, connect, d)
		}
		if err != nil {
			log.Print(err)
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
}

// Ready logs the line that the tests wait for.
func Ready(address net.Addr) { log.Print("ready address=", address) }

// Main parses the flags, and ends the program with run's error.
func Main(run func() error) {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func report(w io.Writer, connect func() (Client, error), d time.Duration) error {
	var connected []Client
	for range max(*clients, 1) {
		client, err := connect()
		if err != nil {
			return err
		}
		defer client.Close()
		// The first exchange is not timed, since it may include a handshake.
		if err := client.Exchange(); err != nil {
			return err
		}
		connected = append(connected, client)
	}
	result, err := round(connected, d)
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(map[string]traffic{"traffic": result})
}

func round(clients []Client, d time.Duration) (traffic, error) {
	latencies, failures := make([][]time.Duration, len(clients)), make([]error, len(clients))
	start := time.Now()
	var running sync.WaitGroup
	for i, client := range clients {
		running.Go(func() { latencies[i], failures[i] = repeat(client, start.Add(d)) })
	}
	running.Wait()
	elapsed, all := time.Since(start), slices.Concat(latencies...)
	slices.Sort(all)
	return traffic{len(all), elapsed, all[len(all)/2], all[len(all)*99/100]}, errors.Join(failures...)
}

func repeat(client Client, end time.Time) (latencies []time.Duration, err error) {
	for began := time.Now(); ; {
		err := client.Exchange()
		now := time.Now()
		latencies, began = append(latencies, now.Sub(began)), now
		if err != nil || now.After(end) {
			return latencies, err
		}
	}
}
