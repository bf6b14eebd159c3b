package standby

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/internal/finisher"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/dpdk"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

const (
	// reopenLimit is how long streams wait for a link that has failed, as they would for a peer that is silent.
	reopenLimit = time.Minute
	reopenDelay = 20 * time.Millisecond
)

// A process is the state of the finisher itself.
type process struct {
	program    *launch.Program
	successors <-chan *links.Successor
	successor  *links.Successor // the one that is waiting, if any
	device     device
	addressing Addressing
	streams    []int           // descriptors: at first the program's, and then those of memory
	memory     *connmem.Memory // the streams that the last run left unfinished
}

// standBy is the finisher process's main function.
func standBy(socket *net.UnixConn, program *launch.Program) error {
	conn, p := unixmsg.AcceptingDescriptors[report, order](socket), &process{program: program}
	if err := conn.Send(report{Protocol: protocol, Format: links.StreamFormat, DPDK: dpdk.Built}); err != nil {
		return err
	}
	go func() {
		<-program.Ended()
		_ = conn.CloseRead() // orders that were sent are still read
	}()
	for _, step := range []func(*unixmsg.Conn[report, order]) error{p.listen, p.takeOrders} {
		if err := step(conn); err != nil {
			_ = conn.Send(report{Error: err.Error()})
			return err
		}
		_ = conn.Send(report{}) // the program may have ended already
	}
	p.device.name.Warm()
	if leave := p.follow(conn); leave {
		return nil
	}
	return p.finish()
}

// listen reads the order that names the link, and lets successors find this process.
func (p *process) listen(conn *unixmsg.Conn[report, order]) error {
	o, _, err := conn.Receive()
	if err != nil {
		return err
	}
	if o.Link == nil {
		return errIncompleteOrders
	}
	p.device = device{name: o.Link.Name, options: o.Link.Options}
	listener, err := p.device.name.Listen(p.device.options, p.program)
	if err == nil {
		p.successors = listener.Successors
	}
	return err
}

var errIncompleteOrders = errors.New("the program's orders are incomplete")

// takeOrders reads the three orders that bring the descriptors of the link and the streams.
func (p *process) takeOrders(conn *unixmsg.Conn[report, order]) error {
	first, claim, firstErr := conn.Receive()
	second, share, secondErr := conn.Receive()
	third, streams, thirdErr := conn.Receive()
	err := errors.Join(firstErr, secondErr, thirdErr)
	if err == nil && (third.Network == nil || third.Commit && len(streams) == 0) {
		err = errIncompleteOrders
	}
	if err != nil {
		unixmsg.CloseAll(slices.Concat(claim, share, streams)) // a successor takes the end of its connection to mean that the link is free
		return err
	}
	p.addressing, p.streams = *third.Network, streams
	p.device.claim, p.device.share = driver.Handover{Descriptors: claim, State: first.Claim}, driver.Handover{Descriptors: share, State: second.Share}
	if !third.Commit {
		return nil
	}
	last := len(streams) - 1
	p.streams = streams[:last]
	predecessor, err := launch.ConnOf(streams[last])
	if err == nil {
		links.Commit(predecessor)
	}
	return err
}

// follow sleeps until the program has ended, or tells the finisher to leave.
func (p *process) follow(conn *unixmsg.Conn[report, order]) (leave bool) {
	for {
		o, descriptors, err := conn.Receive()
		unixmsg.CloseAll(descriptors)
		switch {
		case err != nil:
			p.program.End()
			return false
		case o.Leave:
			return true
		case o.Network != nil:
			p.addressing = *o.Network
		}
	}
}

// finish runs the streams until they have ended or a successor has them.
func (p *process) finish() error {
	handedOn, err := p.finishStreams()
	if handedOn {
		p.device.dropClaim()
		return nil
	}
	if p.hasLease() { // there was no stream, or the link failed, so no run has given the lease back
		if p.device.link != nil {
			p.device.close()
		}
		if p.open() == nil {
			_ = finisher.Run(context.Background(), p.device.link, p.stackConfig()) // or else the lease expires
		}
	}
	p.program.AwaitGone()
	p.device.abandon()
	runtime.KeepAlive(p.successor) // the successor takes the end of its connection to mean that the link is free
	return err
}

// finishStreams opens the link again whenever it fails, until the streams have ended or a successor has taken them.
func (p *process) finishStreams() (handedOn bool, err error) {
	for lastOpen := time.Now(); time.Since(lastOpen) < reopenLimit; {
		flows := p.flows()
		_ = p.device.name.KeepOnly(p.device.claim, flows) // at worst the host's ports stay taken until the streams end
		if len(flows) == 0 {
			return false, nil
		}
		if p.successor != nil {
			if !p.successor.Inherits() {
				return false, err // the link has failed, so not even a reset can be sent
			}
			if p.offer() {
				return true, nil
			}
			p.successor = nil
		}
		if err = p.open(); err == nil {
			if err = p.run(); err == nil {
				return false, nil
			}
			lastOpen = time.Now()
		}
		p.device.close()
		if p.successor == nil {
			select {
			case p.successor = <-p.successors:
			case <-time.After(reopenDelay):
			}
		}
	}
	return false, err
}

func (p *process) flows() (flows []driver.Flow) {
	streams, _ := connmem.Read(p.streams, 0) // memory that is damaged has no streams
	for _, s := range streams {
		flows = append(flows, driver.Flow{Local: s.Local, Remote: s.Remote})
		s.Discard()
	}
	return flows
}

func (p *process) open() error {
	if len(p.device.share.Descriptors) == 0 {
		p.program.AwaitGone()
	}
	return p.device.open()
}

// run returns nil once every stream has ended, or has been reset: for a successor that does not inherit, or at the end of the lease.
func (p *process) run() error {
	ctx, stop := context.WithCancelCause(context.Background())
	var leaseEnd <-chan time.Time
	if !p.addressing.LeaseEnd.IsZero() {
		leaseEnd = time.After(time.Until(p.addressing.LeaseEnd))
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		select {
		case p.successor = <-p.successors:
			if p.successor.Inherits() {
				stop(finisher.ErrHandOn)
			} else {
				stop(errDisplaced)
			}
		case <-leaseEnd:
			stop(errDisplaced) // RFC 2131 section 4.4.5
		case <-ctx.Done():
		}
	})
	err := p.runUntil(ctx)
	stop(nil)
	waiting.Wait()
	if errors.Is(err, errDisplaced) {
		return nil
	}
	return err
}

var errDisplaced = errors.New("the link or the address now belongs to someone else")

func (p *process) stackConfig() finisher.Config {
	return finisher.Config{
		Network: p.addressing.Network, Last: p.releaseLease,
		Awaited: os.Getenv(AwaitedVariable) != "",
	}
}

func (p *process) runUntil(ctx context.Context) error {
	config := p.stackConfig()
	if p.device.options.PortsOnly {
		stop, err := followHost(&config, &p.device)
		if err != nil {
			return err
		}
		defer stop()
	}
	var err error
	config.Memory, err = connmem.New()
	if err != nil {
		return err
	}
	err = finisher.Run(ctx, p.device.link, config, p.streams)
	if p.memory != nil {
		_ = p.memory.Close()
	} else {
		unixmsg.CloseAll(p.streams)
	}
	p.memory, p.streams = config.Memory, config.Memory.Descriptors()
	return err
}

// offer passes the streams and the link to the successor, and reports whether it took them.
func (p *process) offer() (taken bool) {
	p.program.AwaitGone()
	streams := links.Streams{Descriptors: p.streams, Addrs: p.addressing.Addrs, Routes: p.addressing.Routes}
	return p.successor.Offer(streams, p.device.claim)
}
