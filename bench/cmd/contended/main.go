//go:build linux

// Contended is an ordinary net/http server with a UDP echo, which does other
// work beside them. Bench starts it.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"

	"github.com/duet/duet/bench/internal/stream"
	"github.com/duet/duet/bench/internal/work"
	"github.com/duet/duet/examples/hello/gnethello"
	"github.com/duet/duet/libos"
)

var (
	address = flag.String("listen", ":80", "the `address` to serve on, for TCP and UDP")
	beside  = flag.String("beside", "", "the `kind` of other work: compute, runnable, syscalls or collector")
	count   = flag.Int("goroutines", 1, "how many goroutines do it")
	steps   = flag.Int("work", 0, "`steps` of work for each request to /work")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	log.Fatal("contended: ", run())
}

func run() error {
	if err := startBeside(*beside, *count); err != nil {
		return err
	}
	datagrams, err := libos.ListenPacket("udp", *address)
	if err != nil {
		return err
	}
	go echo(datagrams.(libos.UDPConn))
	ln, err := libos.Listen("tcp", *address)
	if err != nil {
		return err
	}
	http.HandleFunc("/", hello)
	http.HandleFunc("/work", func(w http.ResponseWriter, r *http.Request) {
		work.Do(*steps)
		progress.Add(1)
		hello(w, r)
	})
	http.HandleFunc("/progress", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, progress.Load()) })
	http.HandleFunc("/download", download)
	http.HandleFunc("/upload", upload)
	http.HandleFunc("/stall", func(http.ResponseWriter, *http.Request) { select {} })
	return http.Serve(ln, nil)
}

func hello(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", gnethello.ContentType)
	_, _ = io.WriteString(w, gnethello.Body)
}

func download(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", strconv.Itoa(stream.Endless))
	_ = stream.Send(w) // until the client hangs up
}

// upload answers with the number of right bytes, once the client has closed its half.
func upload(w http.ResponseWriter, r *http.Request) {
	received, err := stream.Check(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprint(w, received)
}

func echo(c libos.UDPConn) {
	for buffer := make([]byte, 2048); ; {
		n, from, err := c.ReadFromUDPAddrPort(buffer)
		if err == nil {
			_, err = c.WriteToUDPAddrPort(buffer[:n], from)
		}
		if err != nil {
			log.Fatal("contended: ", err)
		}
	}
}
