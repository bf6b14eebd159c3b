package gnetrun_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/stretchr/testify/assert"

	tp "github.com/duet/duet/libos/internal/testpair"
)

func TestDatagrams(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			// What is left unread must not join the next datagram.
			switch way, _ := c.Next(1); string(way) {
			case "w":
				_, _ = fmt.Fprint(c, c.RemoteAddr())
			case "a":
				assert.NoError(t, c.AsyncWrite([]byte("async"), nil))
			case "s":
				_, err := c.SendTo(nil, nil)
				assert.ErrorIs(t, err, gneterrors.ErrInvalidNetworkAddress)
				_, _ = c.SendTo([]byte("sent"), c.RemoteAddr())
			case "q":
				return gnet.Shutdown
			}
			return gnet.None
		}}
		s := serve(t, p, h)
		c := p.Dial(t, "udp", s.address)
		for question, answer := range map[string]string{"write": c.LocalAddr().String(), "async": "async", "send": "sent"} {
			tp.Send(t, c, question)
			tp.Expect(t, c, answer)
		}
		tp.Send(t, c, "quit")
		assert.NoError(t, tp.Await(t, s.ended))
		assert.Empty(t, h.opened)
	})
}

func TestBurstLongerThanATurn(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		const burst = 150
		hold, seen := make(chan struct{}), make(chan struct{}, burst+1)
		release := sync.OnceFunc(func() { close(hold) })
		defer release()
		s := serve(t, p, &handler{onTraffic: func(gnet.Conn) gnet.Action {
			seen <- struct{}{}
			<-hold
			return gnet.None
		}})
		c := p.Dial(t, "udp", s.address)
		tp.Send(t, c, "a")
		tp.Await(t, seen)
		for range burst {
			tp.Send(t, c, "a")
		}
		time.Sleep(50 * time.Millisecond)
		release()
		for range burst {
			tp.Await(t, seen)
		}
		assert.Empty(t, seen)
	})
}

func TestMulticastAddressJoinsItsGroup(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		const group = "239.255.0.1:5001"
		heard := make(chan string, 1)
		serveAt(t, p, &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			payload, _ := c.Next(-1)
			heard <- string(payload)
			return gnet.None
		}}, []string{"udp://" + group})
		tp.Send(t, p.Dial(t, "udp", group), "to all")
		assert.Equal(t, "to all", tp.Await(t, heard))
	})
}
