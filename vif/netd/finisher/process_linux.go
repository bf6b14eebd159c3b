package finisher

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/addressing/netconf"
	streams "github.com/duet/duet/internal/finisher"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif"
	"github.com/duet/duet/vif/internal/control"
)

const (
	// maxHeldBytes bounds one finisher's streams and their data. Those past it are reset, the longest first.
	maxHeldBytes = min(4<<30, math.MaxInt/2)
	// streamBytes is about what a stream takes beside its data.
	streamBytes = 1 << 10
	// resetTimeout is how long peers that do not answer can hold up a port's next holder.
	resetTimeout = 100 * time.Millisecond
)

// Run is the main function of a finisher process, which only netd's keeper starts. It returns when a keeper has no
// more use for it, or when no keeper has connected for [control.HoldTime].
func Run() error {
	socket := new(keeperSocket)
	if socket.replace(socketFd, socketNameFd) != nil {
		return errors.New("a finisher is started by netd; run `duet netd`")
	}
	if err := confine(); err != nil {
		return err
	}
	var unfinished *connmem.Memory
	for {
		conn := socket.await()
		if conn == nil {
			return nil
		}
		keeper, err := vif.AcceptFinisherSession(conn)
		if err != nil {
			continue
		}
		unfinished, err = serveKeeper(keeper, socket, unfinished)
		keeper.Close()
		if err != nil || unfinished == nil {
			return err
		}
	}
}

// A finisherStack is a finisher's TCP stack for as long as one keeper's rings last.
type finisherStack struct {
	keeper  *vif.FinisherSession
	network netconf.Network
	changes chan func(*tcpip.Stack)
	stopped chan struct{}
}

// serveKeeper carries out a keeper's orders until that keeper has gone. It takes over the streams that were left from
// the last keeper's session. It returns the streams for the next, or nil if it has handed them over.
func serveKeeper(keeper *vif.FinisherSession, socket *keeperSocket, left *connmem.Memory) (*connmem.Memory, error) {
	memory, err := connmem.New()
	if err != nil {
		return nil, err
	}
	s := &finisherStack{keeper: keeper, network: keeper.Network(), changes: make(chan func(*tcpip.Stack)), stopped: make(chan struct{})}
	config := streams.Config{Network: s.network, Role: tcpip.RoleClient, Memory: memory, Changes: s.changes, Stay: true}
	if keeper.Dedicated() {
		config.Role = tcpip.RoleDedicated
	}
	var sets [][]int
	if left != nil {
		defer left.Close()
		sets = append(sets, left.Descriptors())
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		defer close(s.stopped)
		_ = streams.Run(ctx, keeper.Link(), config, sets...) // The link fails only when the session ends.
	}()
	handOver := s.serveOrders(socket)
	cancel(streams.ErrHandOn)
	<-s.stopped
	if handOver {
		keeper.Drain()
		_, _, _ = keeper.Report(control.FinishReport{}, memory.Descriptors()...) // The keeper answers by hanging up.
		return nil, nil                                                          //nolint:nilnil // nothing is left
	}
	return memory, nil
}

// serveOrders returns false when the session has ended, and true when the keeper wants the streams handed over.
func (s *finisherStack) serveOrders(socket *keeperSocket) (handOver bool) {
	var failure error
	for {
		report, ok := s.report()
		if !ok {
			return false
		}
		if failure != nil {
			report.Failure = failure.Error()
		}
		order, memory, err := s.keeper.Report(report)
		if err != nil || order.HandOver {
			return order.HandOver
		}
		s.followNetwork()
		failure = nil
		if order.Adopt != nil {
			failure = s.adopt(memory, order.Adopt)
		} else if order.Reset != nil {
			s.reset(order.Reset)
		} else if order.Listen && len(memory) == 2 {
			failure = socket.replace(memory[0], memory[1])
		}
		unixmsg.CloseAll(memory)
	}
}

// do calls change between two turns, and reports false if the stack has stopped.
func (s *finisherStack) do(change func(*tcpip.Stack)) bool {
	done := make(chan struct{})
	select {
	case s.changes <- func(stack *tcpip.Stack) { change(stack); close(done) }:
		<-done
		return true
	case <-s.stopped:
		return false
	}
}

// report says which ports are still in use. It first waits for netd to take the last frames of the streams that have
// ended, because the keeper will free their ports.
func (s *finisherStack) report() (report control.FinishReport, ok bool) {
	s.do(func(stack *tcpip.Stack) {
		report.Streams = stack.Stats().Adopted
		for _, port := range stack.AdoptedPorts() {
			report.Ports.Add(port, 1)
		}
	})
	return report, s.do(func(*tcpip.Stack) { s.keeper.Drain() })
}

// reset resets the streams on some ports. It waits a short while for the peers to confirm, because what they send
// later would go to the ports' next holder.
func (s *finisherStack) reset(ports control.PortSet) {
	left := s.do(func(stack *tcpip.Stack) { stack.AbortOn(ports.Has) })
	for deadline := time.Now().Add(resetTimeout); left && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		s.do(func(stack *tcpip.Stack) { left = slices.ContainsFunc(stack.AdoptedPorts(), ports.Has) })
	}
}

func (s *finisherStack) followNetwork() {
	if n := s.keeper.Network(); !n.Equal(s.network) {
		s.network = n
		s.do(func(stack *tcpip.Stack) { stack.SetNetwork(n.Addrs, n.Routes) })
	}
}

// adopt takes over a dead program's streams. It takes only those on ports that the program held, so that forged
// records cannot spoil the streams of the user's other programs.
func (s *finisherStack) adopt(memory []int, ports control.PortSet) error {
	defer s.do(func(*tcpip.Stack) { s.keeper.Adopted() })
	var held int
	s.do(func(stack *tcpip.Stack) { held = stack.Stats().AdoptedBytes + stack.Stats().Adopted*streamBytes })
	if held >= maxHeldBytes {
		return errors.New("its user's finisher has too much left to send")
	}
	recorded, err := connmem.Read(memory, maxHeldBytes-held)
	addrs := s.network.IPs()
	isOwn := func(local netip.AddrPort) bool {
		return ports.Has(local.Port()) && slices.Contains(addrs, local.Addr().WithZone(""))
	}
	s.do(func(stack *tcpip.Stack) {
		for _, stream := range recorded {
			if isOwn(stream.Local) {
				stack.Forget(stream.Local, stream.Remote) // If the finisher has an older stream of this flow, the peer has abandoned that.
				stack.Adopt(stream)
			} else {
				stream.Discard()
			}
		}
	})
	return err
}
