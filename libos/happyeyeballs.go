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

// A dialRace connects to whichever of a name's addresses answers first (RFC 8305).
type dialRace struct {
	// rank is low for the addresses to try first.
	rank    func(netip.Addr) int
	attempt func(context.Context, netip.AddrPort) (net.Conn, error)
	// lookupError wraps the error of the first lookup, if none finds anything.
	lookupError func(error) error
}

type lookupResult struct {
	index   int
	targets []netip.AddrPort
	err     error
}

type attemptResult struct {
	rank int
	conn net.Conn
	err  error
}

func (r dialRace) run(ctx context.Context, lookups ...lookup) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, outcomes, over := make(chan lookupResult, len(lookups)), make(chan attemptResult), make(chan struct{})
	defer close(over)
	for index, look := range lookups {
		go func() {
			targets, err := look(ctx)
			answers <- lookupResult{index, targets, err}
		}()
	}
	var (
		waiting          []netip.AddrPort
		last             netip.Addr
		running, errRank int
		delay            <-chan time.Time // nil while an attempt may start
		lookErr, dialErr error
	)
	for looking := len(lookups); looking+running+len(waiting) > 0; {
		if delay == nil && len(waiting) > 0 {
			i := r.pick(waiting, last)
			go r.try(ctx, waiting[i], outcomes, over)
			last, delay = waiting[i].Addr(), time.After(attemptDelay)
			waiting, running = slices.Delete(waiting, i, i+1), running+1
		}
		select {
		case <-delay:
			delay = nil
		case a := <-answers:
			looking, waiting = looking-1, append(waiting, a.targets...)
			if a.index == 0 {
				lookErr = a.err
			}
			if !last.IsValid() { // before the first attempt, IPv4 waits briefly for the IPv6 lookup (section 3)
				delay = nil
				if looking > 0 && len(a.targets) > 0 && a.targets[0].Addr().Is4() {
					delay = time.After(resolutionDelay)
				}
			}
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			running, delay = running-1, nil
			// The error of the best address is kept, and not the first, since a family without a route always fails first.
			if dialErr == nil || o.rank < errRank {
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
func (r dialRace) pick(waiting []netip.AddrPort, last netip.Addr) int {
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

func (r dialRace) try(ctx context.Context, target netip.AddrPort, outcomes chan<- attemptResult, over <-chan struct{}) {
	c, err := r.attempt(ctx, target)
	select {
	case outcomes <- attemptResult{r.rank(target.Addr()), c, err}:
	case <-over:
		if err == nil {
			_ = c.Close()
		}
	}
}
