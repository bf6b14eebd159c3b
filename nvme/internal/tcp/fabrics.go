package tcp

import (
	"errors"
	"fmt"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

// The types of Fabrics commands (FCTYPE).
const (
	fabricsSetProperty = 0
	fabricsConnect     = 1
	fabricsGetProperty = 4
)

// The data of Connect.
const (
	connectDataLen = 1024
	atControllerID = 16
	atSubsystemNQN = 256
	atHostNQN      = 512
	nqnFieldLen    = 256

	// anyController asks for a new one.
	anyController = 0xffff
)

// Statuses that only Connect gives.
const (
	statusIncompatible     block.Status = 0x180
	statusBusy             block.Status = 0x181
	statusInvalidParameter block.Status = 0x182
	statusInvalidHost      block.Status = 0x184
)

var (
	errNoSubsystem  = errors.New("the target has no such subsystem")
	errNoController = errors.New("the target does not know the controller")
)

// connect binds c to a queue of a controller, whose ID it returns. The queue holds slots commands.
func (c *connection) connect(controller, queue uint16, slots int, keepAlive time.Duration) (uint16, error) {
	// Without SQ flow control a target may end a read with its data. We never overrun the queue anyway.
	const noFlowControl = 1 << 2
	const needsAuthentication = 3 << 17
	e := &c.association.endpoint
	data := make([]byte, connectDataLen)
	copy(data, e.host.id[:])
	le.PutUint16(data[atControllerID:], controller)
	copy(data[atSubsystemNQN:], e.subsystem)
	copy(data[atHostNQN:], e.host.nqn)
	r := &request{send: data, entry: spec.Command{
		Opcode: spec.OpFabrics, Namespace: fabricsConnect,
		Dword10: uint32(queue) << 16, Dword11: noFlowControl<<16 | uint32(slots), Dword12: uint32(keepAlive.Milliseconds()),
	}}
	if err := c.run(e.silenceLimit, r); err != nil {
		return 0, err
	}
	if r.answer.Status.Code() != 0 {
		return 0, e.refusal(r.answer)
	}
	if r.answer.Result&needsAuthentication != 0 {
		return 0, errors.New("the target wants DH-HMAC-CHAP, which Duet lacks; remove this host's key there")
	}
	return uint16(r.answer.Result), nil
}

// refusal explains a failed Connect. Its codes mean other things for I/O, so none is wrapped.
func (e *endpoint) refusal(answer spec.Completion) error {
	const inData = 1 << 16
	switch status, field := answer.Status.Code(), answer.Result&(inData|0xffff); {
	case status == statusInvalidParameter && field == inData|atSubsystemNQN:
		return errNoSubsystem
	case status == statusInvalidParameter && field == inData|atControllerID:
		return errNoController
	case status == statusInvalidHost, status == statusInvalidParameter && field == inData|atHostNQN:
		return fmt.Errorf("the subsystem does not admit the host %s; allow it on the target, or give another with hostnqn=NQN", e.host.nqn)
	case status == statusInvalidParameter:
		return fmt.Errorf("the target refuses the parameter at %#x of Connect; see its log", field)
	case status == statusBusy:
		return errors.New("the target has no controller to spare; disconnect another host, or try later")
	case status == statusIncompatible:
		return errors.New("the target refuses the format of Connect; see its log")
	default:
		return fmt.Errorf("the target refuses Connect with NVMe status %#03x; see its log", uint16(status))
	}
}

func (c *connection) property(r spec.Register) (uint64, error) {
	entry := spec.Command{Opcode: spec.OpFabrics, Namespace: fabricsGetProperty, Dword11: uint32(r)}
	if r == spec.RegCAP {
		entry.Dword10 = 1 // eight bytes
	}
	return c.call(entry, nil)
}

// configure sets CC, and waits until CSTS satisfies reached.
func (c *connection) configure(value spec.Configuration, reached func(spec.State) bool) error {
	a := c.association
	watchdog := time.AfterFunc(a.silenceLimit, a.failSilent)
	defer watchdog.Stop()
	_, err := c.call(spec.Command{
		Opcode: spec.OpFabrics, Namespace: fabricsSetProperty, Dword11: uint32(spec.RegCC), Dword12: uint32(value),
	}, nil)
	for pause := time.Millisecond; err == nil; pause = min(2*pause, 100*time.Millisecond) {
		var state uint64
		if state, err = c.property(spec.RegCSTS); err != nil || reached(spec.State(state)) {
			break
		}
		if spec.State(state).Fatal() {
			return errors.New("the controller reports a fatal error; see the target's log")
		}
		err = sleep(a.life, pause)
	}
	return err
}
