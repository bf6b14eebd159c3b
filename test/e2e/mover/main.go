// Mover is the program that the tests of switching move. It echoes on TCP port
// 7000, and on port 80 it answers HTTP:
//
//	/                         a greeting
//	/switch?to=MODE[&wait=D]  call Stack.Switch, for at most D
//	/fetch?from=ADDR          dial, and have a greeting echoed
//
// With -also-shared PORT it echoes there too, on a second stack with the shared
// address. As `mover netd` it is a network server that records loads.
package main

import (
	"context"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/duet/duet/libos"
)

const greeting = "hello"

func main() {
	alsoShared := flag.String("also-shared", "", "a port to echo on, at the shared address")
	flag.Parse()
	if flag.NArg() > 0 {
		if err := runRecordingNetd(flag.Args()); err != nil {
			log.Fatal(err)
		}
		return
	}
	queues, _ := strconv.Atoi(os.Getenv("DUET_QUEUES"))
	config := libos.Config{Link: os.Getenv("DUET_LINK"), Addr: os.Getenv("DUET_ADDR"), Name: os.Getenv("DUET_NAME"), Dir: os.Getenv("DUET_DIR"), Queues: queues}
	st := must(libos.New(config))
	go serveEcho(must(st.Listen("tcp", ":7000")))
	if *alsoShared != "" {
		config.Link = "shared"
		go serveEcho(must(must(libos.New(config)).Listen("tcp", ":"+*alsoShared)))
	}
	ln := must(st.Listen("tcp", ":80"))
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, greeting) })
	http.Handle("/switch", action{st, switchTo})
	http.Handle("/fetch", action{st, fetch})
	log.Print("ready address=", ln.Addr())
	log.Fatal(http.Serve(ln, nil))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func serveEcho(ln net.Listener) {
	for {
		c := must(ln.Accept())
		go func() {
			defer c.Close()
			_, _ = io.Copy(c, c)
		}()
	}
}

// An action answers "ok", or its error.
type action struct {
	stack *libos.Stack
	do    func(*libos.Stack, *http.Request) error
}

func (a action) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := "ok"
	if err := a.do(a.stack, r); err != nil {
		answer = err.Error()
	}
	_, _ = io.WriteString(w, answer)
}

func switchTo(st *libos.Stack, r *http.Request) error {
	wait, err := time.ParseDuration(r.FormValue("wait"))
	if err != nil {
		wait = time.Minute
	}
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	modes := map[string]libos.Mode{"shared": libos.Shared, "direct": libos.Direct, "auto": libos.Auto, "unknown": libos.Auto + 1}
	return st.Switch(ctx, modes[r.FormValue("to")])
}

func fetch(st *libos.Stack, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()
	c, err := st.DialContext(ctx, "tcp", r.FormValue("from"))
	if err != nil {
		return err
	}
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err = io.WriteString(c, greeting); err == nil {
		_, err = io.ReadFull(c, make([]byte, len(greeting)))
	}
	return err
}
