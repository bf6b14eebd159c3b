package tcp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

// cnsDescriptors has Identify return a namespace's identifiers.
const cnsDescriptors = 3

var errChanged = errors.New("the target now serves another namespace")

// A description is what an association found behind its controller.
type description struct {
	namespace spec.Namespace
	// info has Queues and Depth as far as the controller grants them.
	info block.Info
	// identity tells the namespace from every other.
	identity string
	// slots and inCapsule are those of each I/O stream.
	slots, inCapsule int
	retryDelays      spec.RetryDelays
}

// describe identifies the controller and a namespace, the first if id is zero, and asks for queues.
func (a *association) describe(id uint32, queues, depth int) (*description, error) {
	if err := a.capabilities.Check(); err != nil {
		return nil, err
	}
	data, err := a.admin.fetch(spec.IdentifyController(), spec.IdentifySize)
	if err != nil {
		return nil, fmt.Errorf("identify the controller: %w", err)
	}
	controller, err := spec.ParseController(data)
	if err != nil {
		return nil, err
	}
	d := &description{retryDelays: controller.RetryDelays}
	d.namespace, err = a.findNamespace(id)
	if err != nil {
		return nil, err
	}
	d.identity, err = a.identity(controller, d.namespace)
	if err != nil {
		return nil, err
	}
	granted, err := a.admin.call(spec.SetQueueCount(queues), nil)
	if err != nil {
		return nil, fmt.Errorf("ask for %d queues: %w", queues, err)
	}

	// One slot is for the queue's own Flush.
	d.slots = min(depth+1, a.capabilities.MaxEntries()-1, cmp.Or(controller.MaxCommands, maxSlots), maxSlots)
	if controller.InCapsuleOffset == 0 { // as the TCP transport requires
		d.inCapsule = controller.InCapsule
	}
	d.info = spec.Describe(controller, d.namespace)
	d.info.Transport = "tcp"
	d.info.MaxTransfer, d.info.MaxErase = min(d.info.MaxTransfer, maxTransfer), min(d.info.MaxErase, maxErase)
	d.info.Queues, d.info.Depth = min(queues, spec.GrantedQueues(granted)), max(d.slots-1, 1)
	return d, nil
}

func (a *association) findNamespace(id uint32) (spec.Namespace, error) {
	data, err := a.admin.fetch(spec.IdentifyActiveNamespaces(), spec.IdentifySize)
	if err != nil {
		return spec.Namespace{}, fmt.Errorf("list the namespaces: %w", err)
	}
	active := spec.ParseActiveNamespaces(data)
	listIsFull := len(active) == spec.IdentifySize/4
	switch {
	case len(active) == 0:
		return spec.Namespace{}, errors.New("the subsystem has no namespace; add one on the target")
	case id == 0:
		id = active[0]
	case !slices.Contains(active, id) && !listIsFull:
		return spec.Namespace{}, fmt.Errorf("the subsystem has no namespace %d; give ns= one of %v", id, active[:min(len(active), maxListed)])
	}
	if data, err = a.admin.fetch(spec.IdentifyNamespace(id), spec.IdentifySize); err != nil {
		return spec.Namespace{}, fmt.Errorf("identify namespace %d: %w", id, err)
	}
	return spec.ParseNamespace(id, data)
}

// identity uses the namespace's own identifiers, and the controller's serial number if it has none.
func (a *association) identity(c spec.Controller, n spec.Namespace) (string, error) {
	r := &request{
		entry:   spec.Command{Opcode: spec.OpIdentify, Namespace: n.ID, Dword10: cnsDescriptors},
		receive: make([]byte, spec.IdentifySize),
	}
	if err := a.admin.run(a.silenceLimit, r); err != nil {
		return "", err
	}
	var uuid [16]byte
	if r.answer.Status.Code() == 0 { // it is new in NVMe 1.3
		uuid = parseUUID(r.receive)
	}
	if uuid == [16]byte{} && n.Identity == [24]byte{} {
		return fmt.Sprintf("%d of serial number %q", n.ID, c.Serial), nil
	}
	return fmt.Sprintf("UUID %s, NGUID and EUI-64 %x", formatUUID(uuid), n.Identity), nil
}

// parseUUID reads a list of Namespace Identification Descriptors. It returns zero if none is a UUID.
func parseUUID(b []byte) (uuid [16]byte) {
	const head, kindUUID = 4, 3
	for len(b) >= head && b[1] != 0 && head+int(b[1]) <= len(b) {
		kind, value := b[0], b[head:head+int(b[1])]
		if kind == kindUUID && len(value) == len(uuid) {
			return [16]byte(value)
		}
		b = b[head+len(value):]
	}
	return uuid
}

// continues reports why commands made for first cannot go to d.
func (d *description) continues(first *description) error {
	now, was := d.info, first.info
	switch {
	case d.identity != first.identity:
		return fmt.Errorf("%w (%s, not %s); give it a fixed UUID there, or open the device again", errChanged, d.identity, first.identity)
	case now.BlockSize != was.BlockSize || now.Size < was.Size:
		return fmt.Errorf("%w (%d bytes in blocks of %d, not %d and %d); open the device again",
			errChanged, now.Size, now.BlockSize, was.Size, was.BlockSize)
	case now.MaxTransfer < was.MaxTransfer || now.Queues < was.Queues || now.WriteCache && !was.WriteCache:
		return fmt.Errorf("%w (with lower limits, or a new write cache); restore its settings, or open the device again", errChanged)
	}
	return nil
}
