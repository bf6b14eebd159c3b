package libos

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

// The delays of Happy Eyeballs (RFC 8305 section 8).
const (
	resolutionDelay = 50 * time.Millisecond
	attemptDelay    = 250 * time.Millisecond
)

// A lookup finds some of a name's addresses.
type lookup func(context.Context) ([]netip.AddrPort, error)

// A race connects to whichever of a name's addresses answers first (RFC 8305).
type race struct {
	// rank is low for the addresses to try first.
	rank    func(netip.Addr) int
	attempt func(context.Context, netip.AddrPort) (net.Conn, error)
	// lookupError wraps the error of the first lookup, if none finds anything.
	lookupError func(error) error
}

type answer struct {
	index   int
	targets []netip.AddrPort
	err     error
}

type outcome struct {
	rank int
	conn net.Conn
	err  error
}

func (r race) run(ctx context.Context, lookups ...lookup) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, outcomes, over := make(chan answer, len(lookups)), make(chan outcome), make(chan struct{})
	defer close(over)
	for index, look := range lookups {
		go func() {
			targets, err := look(ctx)
			answers <- answer{index, targets, err}
		}()
	}
	var (
		waiting          []netip.AddrPort
		last             netip.Addr
		running, errRank int
		held             <-chan time.Time // nil while an attempt may start
		lookErr, dialErr error
	)
	for looking := len(lookups); looking+running+len(waiting) > 0; {
		if held == nil && len(waiting) > 0 {
			i := r.pick(waiting, last)
			go r.try(ctx, waiting[i], outcomes, over)
			last, held = waiting[i].Addr(), time.After(attemptDelay)
			waiting, running = slices.Delete(waiting, i, i+1), running+1
		}
		select {
		case <-held:
			held = nil
		case a := <-answers:
			looking, waiting = looking-1, append(waiting, a.targets...)
			if a.index == 0 {
				lookErr = a.err
			}
			if !last.IsValid() {
				if held = nil; looking > 0 && len(a.targets) > 0 && a.targets[0].Addr().Is4() {
					held = time.After(resolutionDelay)
				}
			}
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			// The best address's error says the most: a family without a route always fails first.
			if running, held = running-1, nil; dialErr == nil || o.rank < errRank {
				dialErr, errRank = o.err, o.rank
			}
		}
	}
	if dialErr == nil {
		dialErr = r.lookupError(lookErr)
	}
	return nil, dialErr
}

// pick returns the best of waiting, of the other family than last if there is one (section 4).
func (r race) pick(waiting []netip.AddrPort, last netip.Addr) int {
	repeats := func(at netip.AddrPort) int {
		if at.Addr().BitLen() == last.BitLen() {
			return 1
		}
		return 0
	}
	return slices.Index(waiting, slices.MinFunc(waiting, func(a, b netip.AddrPort) int {
		return cmp.Or(repeats(a)-repeats(b), r.rank(a.Addr())-r.rank(b.Addr()))
	}))
}

func (r race) try(ctx context.Context, target netip.AddrPort, outcomes chan<- outcome, over <-chan struct{}) {
	c, err := r.attempt(ctx, target)
	select {
	case outcomes <- outcome{r.rank(target.Addr()), c, err}:
	case <-over:
		if err == nil {
			_ = c.Close()
		}
	}
}

// rank orders destinations by rules 1, 2, 5 and 6 of RFC 6724 section 6: IPv6
// comes before IPv4, unless the stack has no source of the same reach for it.
func (st *Stack) rank(addr netip.Addr) int {
	const native6, native4, doubtful, unreachable = 0, 1, 2, 3
	source, err := st.engine.Source(addr.WithZone(""))
	switch kernels := st.isKernels(addr); {
	case err != nil && !kernels:
		return unreachable
	case addr.Is4():
		return native4
	case kernels || source.IsLinkLocalUnicast() != addr.IsLinkLocalUnicast() || source.IsPrivate() || addr.IsPrivate():
		return doubtful
	}
	return native6
}
