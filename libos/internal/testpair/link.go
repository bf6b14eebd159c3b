package testpair

import "github.com/duet/duet/nic"

// Wrap returns link with each queue replaced by what wrap makes of it.
func Wrap(link nic.Link, wrap func(index int, q nic.Queue) nic.Queue) nic.Link {
	w := wrapped{Link: link}
	for index, q := range link.Queues() {
		w.queues = append(w.queues, wrap(index, q))
	}
	return w
}

type wrapped struct {
	nic.Link
	queues []nic.Queue
}

func (w wrapped) Queues() []nic.Queue { return w.queues }

// misdirect makes each queue of a ring send on its neighbour's, so that the
// answers come back there. A ring's two directions share nothing.
func misdirect(link nic.Link) nic.Link {
	queues := link.Queues()
	return Wrap(link, func(index int, q nic.Queue) nic.Queue { return crossed{q, queues[(index+1)%len(queues)]} })
}

type crossed struct {
	nic.Queue
	out nic.Queue
}

func (q crossed) Stage(size int, offload nic.Offload) []byte { return q.out.Stage(size, offload) }
func (q crossed) Flush() (bool, error)                       { return q.out.Flush() }

// Plain returns link without its offloads.
func Plain(link nic.Link) nic.Link { return plain{link} }

type plain struct{ nic.Link }

func (p plain) Info() nic.Info { return nic.Info{MAC: p.Link.Info().MAC, MTU: p.Link.Info().MTU} }
