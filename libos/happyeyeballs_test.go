package libos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type fakeConn struct {
	net.Conn
	closed func()
}

func (c fakeConn) Close() error {
	c.closed()
	return nil
}

// In these races an address's port is the milliseconds that its answer takes, and an odd one refuses.
func TestRace(t *testing.T) {
	const ms = time.Millisecond
	finds := func(after time.Duration, targets ...string) lookup {
		return func(ctx context.Context) (found []netip.AddrPort, err error) {
			select {
			case <-time.After(after):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			for _, target := range targets {
				found = append(found, netip.MustParseAddrPort(target))
			}
			if len(found) == 0 {
				err = errors.New("no such host")
			}
			return found, err
		}
	}
	for name, c := range map[string]struct {
		a, aaaa       lookup
		want, wantErr string
	}{
		"IPv6 goes first":         {finds(0, "198.18.0.1:2"), finds(40*ms, "[2001:2::1]:10"), "40ms 2001:2::1", ""},
		"late AAAA is not needed": {finds(0, "198.18.0.1:2"), finds(time.Hour), "50ms 198.18.0.1", ""},
		"no AAAA is no wait":      {finds(0, "198.18.0.1:2"), finds(ms), "1ms 198.18.0.1", ""},
		"late A joins in":         {finds(time.Second, "198.18.0.1:2"), finds(0, "[2001:2::1]:5001"), "0s 2001:2::1, 1s 198.18.0.1", ""},
		"families take turns": {
			finds(ms, "198.18.0.1:5001", "198.18.0.2:2"), finds(0, "[2001:2::1]:5001", "[2001:2::2]:11"),
			"0s 2001:2::1, 250ms 198.18.0.1, 500ms 2001:2::2, 511ms 198.18.0.2", "",
		},
		"the loser is closed":   {finds(ms, "198.18.0.1:2"), finds(0, "[2001:2::1]:300"), "0s 2001:2::1, 250ms 198.18.0.1, closed 2001:2::1", ""},
		"the best one's error":  {finds(ms, "198.18.0.1:1"), finds(0, "[2001:2::1]:301"), "0s 2001:2::1, 250ms 198.18.0.1", "2001:2::1 refused"},
		"nothing is ever found": {finds(ms), finds(0), "", "lookup: no such host"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var events []string
				note := func(when any, at netip.AddrPort) {
					mu.Lock()
					defer mu.Unlock()
					events = append(events, fmt.Sprint(when, " ", at.Addr()))
				}
				began := time.Now()
				_, err := dialRace{
					rank:        func(addr netip.Addr) int { return -addr.BitLen() },
					lookupError: func(err error) error { return fmt.Errorf("lookup: %w", err) },
					attempt: func(_ context.Context, to netip.AddrPort) (net.Conn, error) {
						note(time.Since(began), to)
						if time.Sleep(time.Duration(to.Port()) * ms); to.Port()%2 == 1 {
							return nil, fmt.Errorf("%s refused", to.Addr())
						}
						return fakeConn{closed: func() { note("closed", to) }}, nil
					},
				}.run(t.Context(), c.a, c.aaaa)
				time.Sleep(time.Minute)
				mu.Lock()
				defer mu.Unlock()
				assert.Equal(t, c.want, strings.Join(events, ", "))
				if c.wantErr == "" {
					assert.NoError(t, err)
				} else {
					assert.EqualError(t, err, c.wantErr)
				}
			})
		})
	}
}
