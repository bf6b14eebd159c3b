package pci

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

var errStopped = errors.New("the controller has stopped")

// execute runs an admin command, and returns its result. They are few, so
// they go one at a time, which also keeps within the controller's limit on aborts.
func (c *controller) execute(what string, command spec.Command, limit time.Duration) (result uint64, err error) {
	result, status, err := c.exchange(&c.admin, what, command, limit)
	if status.Code() != 0 {
		return 0, fmt.Errorf("%s: %w", what, status.Code())
	}
	return result, err
}

// exchange sends a command through a ring that is otherwise unused, and waits
// for the answer. After an error the controller needs a reset.
func (c *controller) exchange(r *ring, what string, command spec.Command, limit time.Duration) (result uint64, status spec.StatusField, err error) {
	if c.needsReset {
		return 0, 0, fmt.Errorf("%s: %w", what, errStopped)
	}
	c.lastID = (c.lastID + 1) % adminEntries
	command.ID = c.lastID
	r.push(&command)
	r.ringDoorbell()
	state, err := c.await(limit, what, func(s spec.State) bool {
		_, _, ok := r.peek()
		return ok || s.Fatal() || !s.Ready() || c.needsReset
	})
	id, status, ok := r.peek()
	switch {
	case ok && id == command.ID:
		result = r.completions[r.head].result
		r.pop()
		r.release()
		return result, status, nil
	case err != nil:
	case ok:
		err = fmt.Errorf("%s: the controller answered command %d instead of %d", what, id, command.ID)
	case state.Fatal():
		err = fmt.Errorf("%s: %w", what, errFatal)
	default:
		err = fmt.Errorf("%s: %w", what, errStopped)
	}
	c.needsReset = true // it still has the command, and its memory
	return 0, 0, err
}

// fetch runs an admin command that returns up to a page.
func (c *controller) fetch(what string, command spec.Command, limit time.Duration) ([]byte, error) {
	if !c.needsReset {
		clear(c.page.bytes)
	}
	command.Pointer[0] = c.page.address
	if _, err := c.execute(what, command, limit); err != nil {
		return nil, err
	}
	return slices.Clone(c.page.bytes), nil
}

func (c *controller) identify(limit time.Duration) (spec.Controller, error) {
	data, err := c.fetch("identify itself", spec.IdentifyController(), limit)
	if err != nil {
		return spec.Controller{}, err
	}
	return spec.ParseController(data)
}

func (c *controller) identifyNamespace(id uint32, limit time.Duration) (spec.Namespace, error) {
	data, err := c.fetch(fmt.Sprint("identify namespace ", id), spec.IdentifyNamespace(id), limit)
	if err != nil {
		return spec.Namespace{}, err
	}
	return spec.ParseNamespace(id, data)
}

// chooseNamespace checks that wanted is active. For zero it returns the first that is.
func (c *controller) chooseNamespace(wanted uint32, limit time.Duration) (uint32, error) {
	if spec.Version(c.read(spec.RegVS)) < spec.Version11 {
		return max(wanted, 1), nil
	}
	data, err := c.fetch("list its namespaces", spec.IdentifyActiveNamespaces(), limit)
	if errors.As(err, new(block.Status)) { // some drives claim a version whose list they lack
		return max(wanted, 1), nil
	} else if err != nil {
		return 0, err
	}
	const fullList, shown = spec.IdentifySize / 4, 16
	switch active := spec.ParseActiveNamespaces(data); {
	case len(active) == 0:
		return 0, errors.New("the controller has no active namespace; give the drive back to the kernel, and make one with nvme create-ns and attach-ns")
	case wanted == 0:
		return active[0], nil
	case slices.Contains(active, wanted) || len(active) == fullList:
		return wanted, nil
	default:
		return 0, fmt.Errorf("namespace %d is not active; choose ns= from %v", wanted, active[:min(len(active), shown)])
	}
}

// requestQueues returns how many of n I/O queues the controller allows.
func (c *controller) requestQueues(n int, limit time.Duration) (int, error) {
	result, err := c.execute("set the number of queues", spec.SetQueueCount(n), limit)
	return min(n, spec.GrantedQueues(result)), err
}

// createQueue gives the controller a rewound ring. Queue 1 shares vector 0
// with the admin queue, which is polled, so that one vector is enough.
func (c *controller) createQueue(r *ring, interrupts bool, limit time.Duration) error {
	create := spec.CreateCompletionQueue(r.id, len(r.completions), r.completionAddress)
	if interrupts {
		create.Dword11 |= spec.InterruptOn(r.id - 1)
	}
	if _, err := c.execute("create a completion queue", create, limit); err != nil {
		return err
	}
	_, err := c.execute("create a submission queue", spec.CreateSubmissionQueue(r.id, len(r.commands), r.commandAddress), limit)
	return err
}

func (c *controller) deleteQueue(r *ring, limit time.Duration) error {
	if _, err := c.execute("delete a submission queue", spec.DeleteSubmissionQueue(r.id), limit); err != nil {
		return err
	}
	_, err := c.execute("delete a completion queue", spec.DeleteCompletionQueue(r.id), limit)
	return err
}

func (c *controller) health(limit time.Duration) (block.Health, error) {
	data, err := c.fetch("send its SMART log", spec.GetHealthLog(), limit)
	if err != nil {
		return block.Health{}, err
	}
	return spec.ParseHealth(data)
}
