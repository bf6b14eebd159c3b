package pci

import (
	"fmt"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
	"github.com/duet/duet/nvme/internal/writelog"
)

// maxQueues is the most vectors that MSI-X has.
const maxQueues = 2048

// A layout is the number and size of the I/O queues.
type layout struct {
	queues, depth, entries int
	interrupts             bool
}

// start brings the controller up. It owns hw, even if it fails.
func start(hw hardware, o options, config block.Config, plan schedule) (*driver, error) {
	d := &driver{
		timeout: config.Timeout, plan: plan, replayLimit: plan.abort, began: time.Now(),
		busy: make(chan struct{}, 1), healthRequests: make(chan chan<- healthReply),
		closing: make(chan struct{}), stopped: make(chan struct{}),
	}
	d.controller = controller{hw: hw, needsReset: true, whileWaiting: d.checkDeadlines}
	d.deadline.Store(int64(d.now() + config.Timeout))
	if err := d.bringUp(o, config); err != nil {
		if !d.needsReset {
			_ = d.stop() // or the drive would count an unsafe shutdown
		}
		_ = d.release()
		return nil, err
	}
	d.deadline.Store(0)
	for _, q := range d.queues {
		q.resume()
	}
	go d.supervise()
	return d, nil
}

func (d *driver) bringUp(o options, config block.Config) error {
	if err := d.readCapabilities(); err != nil {
		return err
	}
	l, err := d.planQueues(config)
	if err != nil {
		return err
	}
	if err := d.connectInterrupts(&l, !o.noInterrupts); err != nil {
		return err
	}
	// One allocation, so that an error about the locked-memory limit states the whole need.
	var memory region
	memory.bytes, memory.address, err = d.hw.Allocate(wholePages(config.Memory) + prpTableSize(config.Memory) +
		ringSize(adminEntries) + spec.PageSize + replayBufferSize + l.queues*(ringSize(l.entries)+wholePages(l.depth*spec.RangeSize)))
	if err != nil {
		return err
	}
	data := memory.cut(config.Memory)
	prps := newPRPTable(data, memory.cut(prpTableSize(config.Memory)))
	d.data, d.admin, d.page = data.bytes, newRing(d.hw, d.caps, 0, adminEntries, &memory), memory.cut(spec.PageSize)
	d.replayBuffer = memory.cut(replayBufferSize)

	err = d.restart(func() error {
		if err := d.describe(o.namespace); err != nil {
			return err
		}
		granted, err := d.requestQueues(l.queues, d.timeout)
		if err != nil {
			return err
		}
		d.makeQueues(granted, l, prps, memory)
		return d.createQueues()
	})
	d.info.Transport, d.info.Queues, d.info.Depth = "pci", len(d.queues), l.depth
	d.info.MaxTransfer = min(d.info.MaxTransfer, maxTransfer)
	d.info.ReadOnly = d.info.ReadOnly || config.ReadOnly
	d.log = writelog.For(d.info)
	for _, q := range d.queues {
		q.log = d.log
	}
	return err
}

func (d *driver) planQueues(config block.Config) (layout, error) {
	doorbellPairs := (d.hw.RegisterBytes() - int(spec.RegDoorbells)) / (2 * d.caps.DoorbellStride())
	if doorbellPairs < 2 {
		return layout{}, fmt.Errorf("the controller's %d bytes of registers have no doorbell for an I/O queue; update its firmware", d.hw.RegisterBytes())
	}
	depth := min(config.Depth, maxDepth, d.caps.MaxEntries()-1)
	return layout{
		queues: min(config.Queues, maxQueues, doorbellPairs-1), depth: depth,
		entries: min(roundUp(depth+1, spec.PageSize/spec.CommandSize), d.caps.MaxEntries()),
	}, nil
}

// connectInterrupts makes an eventfd for each queue, and limits the queues to the number of interrupt vectors.
func (d *driver) connectInterrupts(l *layout, interrupts bool) error {
	eventfds := make([]int, l.queues)
	for i := range eventfds {
		b, err := newEventfd()
		if err != nil {
			return err
		}
		d.eventfds, eventfds[i] = append(d.eventfds, b), int(b)
	}
	if !interrupts {
		return nil
	}
	vectors, err := d.hw.Interrupts(eventfds)
	if vectors > 0 {
		l.queues, l.interrupts = vectors, true
	}
	return err
}

func (d *driver) describe(wanted uint32) error {
	identity, err := d.identify(d.timeout)
	if err != nil {
		return err
	}
	id, err := d.chooseNamespace(wanted, d.timeout)
	if err != nil {
		return err
	}
	d.namespace, err = d.identifyNamespace(id, d.timeout)
	if err != nil {
		return err
	}
	d.info, d.shutdownTime = spec.Describe(identity, d.namespace), identity.ShutdownTime
	d.retryDelays = identity.RetryDelays
	return nil
}

func (d *driver) makeQueues(count int, l layout, prps prpTable, memory region) {
	d.queues = make([]*queue, count)
	for i := range d.queues {
		q := &queue{
			namespace: d.namespace, prps: prps, wakeup: d.eventfds[i], interrupts: l.interrupts, busy: d.busy, retryDelays: d.retryDelays,
			ring: newRing(d.hw, d.caps, uint16(i+1), l.entries, &memory), ranges: memory.cut(l.depth * spec.RangeSize),
			slots: make([]slot, l.depth), ended: make([]block.Completion, 0, l.depth),
		}
		for tag := range q.slots {
			q.slots[tag].entry.ID = uint16(tag)
		}
		d.queues[i] = q
	}
}

// createQueues gives the controller the rings of suspended queues.
func (d *driver) createQueues() error {
	for _, q := range d.queues {
		q.ring.rewind()
		if err := d.createQueue(&q.ring, q.interrupts, d.adminLimit()); err != nil {
			return err
		}
	}
	return nil
}
