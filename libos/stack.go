package libos

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/shm"
)

// handle is embedded under an unexported name, so that only gnetrun can reach the engine.
type handle = engine.Handle

// A Stack is a TCP/IP stack on one link. Any goroutine may call its methods.
type Stack struct {
	handle
	backend  backend
	services services
	servers  nameServers
	control  control
	closing  context.Context // ends when Shutdown begins
	close    context.CancelFunc
}

// New is [NewContext] with a context that never ends.
func New(config Config) (*Stack, error) { return NewContext(context.Background(), config) }

// NewContext opens a stack. A link that cannot be opened is an error; Duet never falls back to another.
//
// It waits up to 30 s for addresses that must be leased, advertised or checked for
// duplicates. If ctx ends first, it closes the link and returns an error that matches
// ctx's. The context has no effect on the stack once NewContext has returned.
func NewContext(ctx context.Context, config Config) (*Stack, error) {
	config.warnOfMistakes()
	return newStack(ctx, config, new(shm.Group))
}

// newStack is NewContext without the warning.
func newStack(ctx context.Context, config Config, streams *shm.Group) (*Stack, error) {
	st := &Stack{services: services{logger: config.Logger, names: config.names(), resolver: net.DefaultResolver, streams: streams}}
	err := st.open(ctx, config)
	if err == nil {
		return st, nil
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("stopped while opening the stack: %w", ctx.Err())
	}
	return nil, st.services.names.apply(fmt.Errorf("duet: %w", err))
}

func (st *Stack) open(ctx context.Context, config Config) error {
	s, err := config.parse()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		if config.Device != nil {
			_ = config.Device.Close()
		}
		return err
	}
	st.backend, err = openBackend(ctx, &s, &st.services)
	if err != nil {
		return err
	}
	st.closing, st.close = context.WithCancel(context.Background())
	st.handle = engine.NewHandle(st.backend.loops(), st.closing)
	if len(s.dns) > 0 || !s.link.usesKernelSockets() {
		st.servers.given, st.servers.learnt, st.servers.dial = s.dns, st.backend.nameServers, st.DialContext
		st.services.resolver = st.servers.resolver()
	}
	st.control.start(st, &s)
	return nil
}

// Listen is [net.Listen]. The package's documentation says how a wildcard listener serves loopback.
func (st *Stack) Listen(network, address string) (net.Listener, error) {
	if st.closing.Err() != nil {
		return nil, listenError(network, nil, net.ErrClosed)
	}
	return st.backend.listen(network, address)
}

// ListenPacket is [net.ListenPacket]. On the local link, UDP sockets are the kernel's.
func (st *Stack) ListenPacket(network, address string) (net.PacketConn, error) {
	if st.closing.Err() != nil {
		return nil, listenError(network, nil, net.ErrClosed)
	}
	return st.backend.listenPacket(network, address)
}

// DialContext is [net.Dialer.DialContext]. It looks names up with [Stack.Resolver].
func (st *Stack) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := dialUntilClosed(ctx, st.closing, network, func(ctx context.Context) (net.Conn, error) {
		return st.backend.dial(ctx, network, address)
	})
	st.servers.correctError(err)
	return c, err
}

// Resolver returns the resolver that the stack's dials use. It reads /etc/hosts and /etc/resolv.conf, and sends
// its queries through the stack. On the links local and kernel it is [net.DefaultResolver], unless [Config.DNS] is set.
func (st *Stack) Resolver() *net.Resolver { return st.services.resolver }

// Addrs returns the stack's addresses. On the links local and kernel it returns nil, since they use the kernel's.
func (st *Stack) Addrs() []netip.Prefix { return st.backend.addrs() }

// Shutdown closes the stack's listeners and connections, waits until peers have
// acknowledged all that was written, and closes the link. If ctx ends first, it
// resets the connections that remain and returns ctx's error, so give it a
// context of its own. A program that exits without calling it loses nothing,
// except on a [Config.Device].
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
	return st.backend.shutdown(ctx)
}
