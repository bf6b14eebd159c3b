package libos

import (
	"context"
	"net"
	"net/netip"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/netdconn"
)

// A linkBackend is a stack that has addresses on a network, and an engine that
// sends its frames there. Its methods for listening are in listen.go, and those for dialling in dial.go.
type linkBackend struct {
	*services
	engine *engine.Engine
	// kernel opens the sockets that are not the engine's, and split says which those are.
	kernel *kernelBackend
	split  kernelSplit
	netd   *netdconn.Netd // nil on a direct link

	fixedMode Mode
	learntDNS func() []netip.AddrPort
}

// A kernelSplit divides the traffic between an engine and the kernel. It is
// [loopbackSplit] for a stack with addresses of its own, and [hostSplit] for one on the host's.
type kernelSplit interface {
	// kernelBinds reports whether a socket on local is wholly the kernel's.
	kernelBinds(local netip.Addr) bool
	// kernelReaches reports whether a dial to remote uses a kernel socket.
	kernelReaches(remote netip.Addr) bool
	// kernelRetries reports whether the kernel should make a dial that the engine has failed with err.
	kernelRetries(err error) bool
	// multicastInterface returns the interface on which the kernel joins groups, or nil if the engine joins them.
	multicastInterface() (*net.Interface, error)

	// extendListener and extendUDP add the kernel sockets through which local clients reach an engine's socket.
	extendListener(*engine.Listener, binding) error
	extendUDP(*engine.PacketConn, binding) error
	close()
}

// newLinkBackend returns the back end of a stack that has a direct link and addresses of its own. Callers change what differs.
func newLinkBackend(e *engine.Engine, kernel *kernelBackend) *linkBackend {
	return &linkBackend{
		services: kernel.services, engine: e, kernel: kernel, split: loopbackSplit{services: kernel.services},
		fixedMode: Direct, learntDNS: func() []netip.AddrPort { return e.Network().NameServers() },
	}
}

func (b *linkBackend) addrs() []netip.Prefix                { return b.engine.Addrs() }
func (b *linkBackend) nameServers() []netip.AddrPort        { return b.learntDNS() }
func (b *linkBackend) mode() Mode                           { return b.fixedMode }
func (b *linkBackend) switchTo(context.Context, Mode) error { return errCannotSwitch }
func (b *linkBackend) loops() *engine.Engine                { return b.engine }
func (b *linkBackend) inspector() (inspector, error)        { return b.engine, nil }

func (b *linkBackend) shutdown(ctx context.Context) error {
	b.kernel.sockets.closeAll()
	defer b.split.close()
	return b.engine.Shutdown(ctx)
}
