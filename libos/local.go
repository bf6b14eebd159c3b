package libos

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"

	"github.com/duet/duet/internal/driver/ring"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/nic"
)

// The addresses of the local link's two stacks never leave the process.
var (
	localAppAddr   = netip.MustParsePrefix("192.0.2.1/30")
	localRelayAddr = netip.MustParsePrefix("192.0.2.2/30")
)

var sayLocalIsSlow = sync.OnceFunc(func() {
	slog.Info("duet: the local link relays through kernel sockets and is for development; for speed set DUET_LINK to xdp:, tap: or dpdk:")
})

// startLocal wires the application's stack to a second one, which relays to kernel sockets.
func startLocal() (app, relay *engine.Engine, err error) {
	start := func(link nic.Link, addr netip.Prefix) (*engine.Engine, error) {
		return engine.Start(engine.Config{Name: localLink, Open: once(link), Addrs: []netip.Prefix{addr}, Polling: engine.Sleepy})
	}
	near, far := ring.Pair(nic.MaxMTU, 1)
	if app, err = start(near, localAppAddr); err != nil {
		return nil, nil, err
	}
	if relay, err = start(far, localRelayAddr); err != nil {
		_ = app.Shutdown(context.Background())
		return nil, nil, err
	}
	return app, relay, nil
}
