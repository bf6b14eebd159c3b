package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/metrics/exporter"
)

// Together these stay under the 30 s that orchestrators commonly allow.
const (
	requestGrace = 20 * time.Second // for requests to be answered
	drainGrace   = 5 * time.Second  // for peers to acknowledge the answers
)

// A Server serves on the default stack.
type Server struct {
	// Run listens on address, calls ready with the address it got, and serves until stopped.
	Run func(address string, ready func(address string)) error
	// Stop lets requests finish, until the context ends.
	Stop func(context.Context) error
	// LameDuck, if set, runs before Stop.
	LameDuck LameDuck
	// Metrics, if set, is the address on the kernel's stack where Prometheus metrics are served.
	Metrics string
}

// OnListener returns a Server for a server that takes a [net.Listener], such as net/http's.
func OnListener(serve func(net.Listener) error, stop func(context.Context) error, duck LameDuck) Server {
	accepting, stopAccepting := context.WithCancel(context.Background())
	duck.stopAccepting = stopAccepting
	return Server{Stop: stop, LameDuck: duck, Run: func(address string, ready func(string)) error {
		ln, err := libos.Listen("tcp", address)
		if err != nil {
			return err
		}
		ln = sharedListener{ln, sync.OnceValue(ln.Close)}
		defer context.AfterFunc(accepting, func() { _ = ln.Close() })()
		ready(ln.Addr().String())
		return serve(ln)
	}}
}

// A sharedListener may be closed by both the lame duck and the server.
type sharedListener struct {
	net.Listener
	close func() error
}

func (ln sharedListener) Close() error { return ln.close() }

// Serve runs the server until it fails or a signal arrives. A second signal
// ends the process at once.
func (s Server) Serve(address string) error {
	if err := CheckAddress(address); err != nil {
		return err
	}
	stopMetrics, err := exporter.ServeDefault(s.Metrics)
	if err != nil {
		return err
	}
	defer stopMetrics()
	signalled, restoreSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer restoreSignals()
	ended := make(chan error, 1)
	go func() { ended <- s.Run(address, func(bound string) { slog.Info("ready", "address", bound) }) }()

	select {
	case err = <-ended:
		err = withCure(err)
	case <-signalled.Done():
		restoreSignals()
		s.LameDuck.run()
		err = within(requestGrace, "finish requests", s.Stop)
	}
	// Delivery has a context of its own, since one long request can use up the other.
	return errors.Join(err, within(drainGrace, "deliver the last responses", libos.Shutdown))
}

func within(limit time.Duration, task string, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if err := do(ctx); err != nil {
		return fmt.Errorf("could not %s in %v: %w", task, limit, err)
	}
	return nil
}

// CheckAddress finds a mistyped address before a link is opened for it.
func CheckAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	if err != nil {
		return fmt.Errorf("--listen %q: %w; write it as :PORT or HOST:PORT", address, err)
	}
	return nil
}

// withCure adds advice to a failure to listen. Errors from opening the link already have theirs.
func withCure(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "listen" {
		return err
	}
	switch {
	case strings.Contains(err.Error(), "; "): // netd's error already says what to do
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w; stop the program that has the port, or give --listen another", err)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; give --listen a port from 1024 up, or grant CAP_NET_BIND_SERVICE", err)
	}
	return err
}
