package libos

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/relay"
	"github.com/duet/duet/switcher"
)

// handle is embedded under an unexported name, so that only gnetrun can reach the engine.
type handle = engine.Handle

// A Stack is a TCP/IP stack on one link.
type Stack struct {
	handle
	engine          *engine.Engine     // nil on the kernel link
	relay           *relay.Link        // nil unless the link is local
	switcher        *switcher.Switcher // nil unless the address is dedicated
	host            *host              // nil unless the addresses are the kernel's
	servers         nameServers
	resolver        *net.Resolver
	kernel          kernelSockets
	control         control
	takeover        bool
	logger          *slog.Logger
	names           settingNames
	saidLocalIsSlow sync.Once
	closing         context.Context // ends when Shutdown begins
	close           context.CancelFunc
}

// New is [NewContext] with a context that never ends.
func New(config Config) (*Stack, error) { return NewContext(context.Background(), config) }

// NewContext opens a stack. A link that cannot be opened is an error; Duet never falls back to another.
//
// It waits up to 30 s for addresses that must be leased, advertised or checked for
// duplicates. If ctx ends first, it closes the link and returns an error that matches
// ctx's. The context has no effect on the stack once NewContext has returned.
func NewContext(ctx context.Context, config Config) (*Stack, error) {
	config.warnOfSlips()
	return newStack(ctx, config)
}

// newStack is NewContext without the warning.
func newStack(ctx context.Context, config Config) (*Stack, error) {
	st, err := open(ctx, config)
	if err == nil {
		return st, nil
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("stopped while opening the stack: %w", ctx.Err())
	}
	return nil, config.names().apply(fmt.Errorf("duet: %w", err))
}

// log returns the logger for the stack's messages.
func (st *Stack) log() *slog.Logger { return cmp.Or(st.logger, slog.Default()) }

func open(ctx context.Context, config Config) (*Stack, error) {
	s, err := config.parse()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		if config.Device != nil {
			_ = config.Device.Close()
		}
		return nil, err
	}
	st := &Stack{logger: config.Logger, names: config.names()}
	switch s.link.kind {
	case kernelLink:
	case localLink:
		err = st.startLocal(&s)
	case sharedLink:
		err = st.startShared(&s)
	default:
		if s.network.Host {
			err = st.startHost(&s)
		} else {
			err = st.startDirect(ctx, &s)
		}
	}
	if err != nil {
		return nil, err
	}
	st.closing, st.close = context.WithCancel(context.Background())
	st.servers.given, st.servers.dial = s.dns, st.DialContext
	if s.network.SLAAC {
		st.servers.learnt = func() []netip.Addr { return st.engine.Network().DNS }
	}
	st.handle, st.resolver = engine.NewHandle(st.engine, st.closing), st.newResolver()
	st.startControl(config, &s)
	return st, nil
}

// ownsLink reports whether the stack has addresses of its own on a network.
func (st *Stack) ownsLink() bool { return st.engine != nil && st.relay == nil }

// Shutdown is the way to wait for delivery. It closes the stack's listeners and
// connections, waits until peers have acknowledged all that was written, and
// closes the link. If ctx ends first, it resets the connections that remain
// and returns ctx's error, so give it a context of its own. A program that
// exits without it loses nothing, except on a [Config.Device].
//
// On the local link the kernel delivers what was written in any case, so
// Shutdown does not wait for connections that were closed before it.
//
// It does not wait for requests to be answered, so shut servers down first.
// Connections that are kernel sockets stay open. Afterwards, calls on the
// stack fail with an error that matches [net.ErrClosed].
func (st *Stack) Shutdown(ctx context.Context) error {
	st.close()
	defer st.control.close()
	st.kernel.closeAll()
	if st.engine == nil {
		return nil
	}
	if st.relay != nil {
		return st.shutDownLocal(ctx)
	}
	err := st.engine.Shutdown(ctx)
	if st.host != nil {
		st.host.close()
	}
	return err
}
