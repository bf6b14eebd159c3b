package netd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/finisher"
	"github.com/duet/duet/vif/netd/internal/registry"
)

const (
	// maxTasks bounds the dead applications whose memory waits for one finisher.
	maxTasks = registry.MaxAppsPerUser
	// reportPatience is how long a finisher may be silent before it is given up.
	reportPatience = 30 * time.Second
)

var errRecalled = errors.New("it needs new rings")

// A finisherProcess is the keeper's view of a process that finishes dead applications' streams.
// It is a tenant like them, and trusted no more. The keeper's lock guards it.
type finisherProcess struct {
	tenant  *registry.Tenant
	process *os.Process // nil unless this keeper started it
	session *session
	// assigned counts the session's orders to adopt, where the finisher can see it. It is nil without a session.
	assigned *atomic.Uint32
	streams  int
	tasks    []*task // the first may be under way
	wake     chan struct{}
	ended    bool
}

// A task is an order that a finisher has yet to carry out.
type task struct {
	order control.FinishOrder
	// memory goes with an order to adopt, and comes of one to hand over.
	memory []int
	done   chan struct{}
}

func newFinisherProcess(t *registry.Tenant) *finisherProcess {
	return &finisherProcess{tenant: t, wake: make(chan struct{}, 1)}
}

func (f *finisherProcess) assign(order control.FinishOrder, memory []int) *task {
	t := &task{order: order, memory: memory, done: make(chan struct{})}
	f.tasks = append(f.tasks, t)
	f.announce(t)
	post(f.wake)
	return t
}

func (f *finisherProcess) announce(t *task) {
	if t.order.Adopt != nil && f.assigned != nil {
		f.assigned.Add(1)
	}
}

// finish passes a dead tenant's streams and ports to a finisher. If it reports false, the tenant has yet to be evicted.
func (k *keeper) finish(ctx context.Context, dead *registry.Tenant) bool {
	if len(k.memories[dead]) == 0 || len(k.config.FinisherArgs) == 0 || ctx.Err() != nil {
		return false
	}
	order := control.FinishOrder{Adopt: dead.TCPPorts()}
	if order.Adopt == nil {
		return false
	}
	k.dropVF(dead)
	switch f := k.finishers[k.registry.FinisherFor(dead)]; {
	case f != nil && len(f.tasks) < maxTasks:
		f.assign(order, k.takeMemory(dead)) // before the first of its frames can reach the finisher
		k.registry.Merge(dead, f.tenant)
	case f == nil && k.registry.MakeFinisher(dead):
		f = newFinisherProcess(dead)
		f.assign(order, k.takeMemory(dead))
		k.finishers[dead] = f
		k.finishing.Go(func() { k.runFinisher(ctx, f) })
	default:
		k.log.Warn("too many dead programs have streams to finish, so this one's are lost", "name", dead.Name, "uid", dead.UID)
		return false
	}
	return true
}

// resumeFinishers takes charge of those that the last keeper left.
func (k *keeper) resumeFinishers(ctx context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range k.restored {
		k.finishing.Go(func() { k.superviseFinisher(ctx, f, nil) })
	}
	k.restored = nil
}

func (k *keeper) runFinisher(ctx context.Context, f *finisherProcess) {
	files, err := k.folder.ListenForFinisher(f.tenant.Token)
	if err != nil {
		k.dismissFinisher(ctx, f, err)
		return
	}
	defer files.Close()
	k.superviseFinisher(ctx, f, func() error {
		defer files.Close() // or the keeper would not hear of the process's death
		args := append([]string{k.programPath}, k.config.FinisherArgs...)
		process, err := finisher.Command{Args: args, UID: f.tenant.UID, Socket: files.Socket, SocketName: files.Name}.Start()
		if err != nil {
			return fmt.Errorf("start it: %w", err)
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		f.process, f.tenant.PID = process, process.Pid
		if !f.ended {
			k.save()
		}
		return nil
	})
}

// superviseFinisher calls start, if that is set, once frames wait for the finisher in its rings.
func (k *keeper) superviseFinisher(ctx context.Context, f *finisherProcess, start func() error) {
	err := k.serveFinisher(ctx, f, start)
	for errors.Is(err, errRecalled) {
		err = k.serveFinisher(ctx, f, nil)
	}
	k.dismissFinisher(ctx, f, err)
}

// dismissFinisher leaves the finisher to the next keeper if this one is stopping.
func (k *keeper) dismissFinisher(ctx context.Context, f *finisherProcess, cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if ctx.Err() != nil && !f.ended {
		f.dropTasks()
		return
	}
	if cause != nil && !f.ended {
		k.log.Error("a finisher has failed, and its streams are lost", "name", f.tenant.Name, "pid", f.tenant.PID, "cause", cause)
	}
	k.endFinisher(f)
	k.folder.RemoveFinisher(f.tenant.Token)
	if f.process != nil {
		_ = f.process.Kill()
	}
}

// endFinisher frees all that a finisher holds. Its goroutine then ends the process.
func (k *keeper) endFinisher(f *finisherProcess) {
	if f.ended {
		return
	}
	f.ended = true
	f.dropTasks()
	k.detachFinisher(f)
	delete(k.finishers, f.tenant)
	k.evict(f.tenant)
	k.save()
	post(f.wake)
}

func (f *finisherProcess) dropTasks() {
	for _, t := range f.tasks {
		unixmsg.CloseAll(t.memory)
		t.memory = nil
		close(t.done)
	}
	f.tasks = nil
}

func (k *keeper) detachFinisher(f *finisherProcess) {
	if s := f.session; s != nil {
		f.session, f.assigned = nil, nil
		s.recall()
		close(s.ended)
		delete(k.sessions, f.tenant.Slot)
		k.portmap.Retire(f.tenant.Slot)
		k.briefAll()
	}
}

// serveFinisher is one session, in which the keeper answers each report with an order.
func (k *keeper) serveFinisher(ctx context.Context, f *finisherProcess, start func() error) (err error) {
	conn, err := k.folder.DialFinisher(f.tenant.Token)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A keeper that is stopping passes on the memory that it has, if the finisher is prompt.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(vacatePatience, func() { _ = conn.Close() }) })()
	k.mu.Lock()
	loops := k.loops
	k.mu.Unlock()
	rings, err := newRings(loops)
	if err != nil {
		return err
	}
	defer unixmsg.CloseAll(rings.netd)
	counter, counterFd, err := newPublished("duet-assigned", control.CounterSize)
	if err != nil {
		unixmsg.CloseAll(rings.theirs)
		return err
	}
	defer func() { _, _ = unix.Munmap(counter), unix.Close(counterFd) }()
	s := newSession(caller{Conn: callerConn(conn), Peer: control.Peer{UID: f.tenant.UID}}, rings, loops)
	welcome, attached := k.attachFinisher(f, s, control.CounterIn(counter))
	if attached {
		err = s.Send(welcome, append([]int{counterFd}, rings.app...)...)
	}
	unixmsg.CloseAll(rings.theirs)
	if !attached {
		return nil
	}
	if err == nil && start != nil {
		err = start()
	}
	if err == nil {
		go k.spreadNews(s)
		err = k.directFinisher(ctx, f, s)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if s.recalled && !f.ended && ctx.Err() == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		err = errRecalled
	}
	k.detachFinisher(f)
	return err
}

func (k *keeper) attachFinisher(f *finisherProcess, s *session, assigned *atomic.Uint32) (welcome control.Reply, attached bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if f.ended {
		return welcome, false
	}
	f.session, f.assigned, welcome = s, assigned, k.welcome(s, f.tenant)
	for _, t := range f.tasks {
		f.announce(t)
	}
	if s.loops != k.loops {
		s.recall()
	}
	k.briefAll()
	return welcome, true
}

// directFinisher returns nil once the finisher has ended, or the keeper has nothing more to tell it.
func (k *keeper) directFinisher(ctx context.Context, f *finisherProcess, s *session) error {
	var current *task
	for {
		k.mu.Lock()
		if !s.recalled {
			_ = s.SetReadDeadline(time.Now().Add(reportPatience))
		}
		k.mu.Unlock()
		request, memory, err := s.next()
		if err == nil && (request.Op != control.OpReport || request.Report == nil) {
			unixmsg.CloseAll(memory)
			err = unknownOp(request.Op)
		}
		if err != nil {
			return err
		}
		if k.takeReport(f, current, request.Report, memory) {
			select {
			case <-f.wake:
			case <-time.After(heartbeat):
			case <-ctx.Done():
			}
		}
		var over bool
		if current, over, err = k.giveOrder(ctx, f, s); over || err != nil {
			return err
		}
	}
}

// takeReport follows the task done, if there was one. It reports whether the finisher has no other.
func (k *keeper) takeReport(f *finisherProcess, done *task, report *control.FinishReport, memory []int) (idle bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	handedOver := done != nil && done.order.HandOver && !f.ended
	if !handedOver {
		unixmsg.CloseAll(memory)
		memory = nil
	}
	if f.ended {
		return false
	}
	t := f.tenant
	if report.Failure != "" {
		k.log.Warn("cannot finish a dead program's streams", "name", t.Name, "uid", t.UID, "cause", printableText(report.Failure, 512))
	}
	if done != nil {
		unixmsg.CloseAll(done.memory)
		done.memory, f.tasks = memory, f.tasks[1:]
		close(done.done)
	}
	f.streams = report.Streams
	if len(f.tasks) > 0 && !handedOver { // the report does not cover the ports of streams that it has yet to adopt
		return false
	}
	changed := k.registry.Trim(t, report.Ports.Has)
	if handedOver || report.Streams <= 0 || !t.Addr.IsValid() && len(t.Ports)+len(t.Blocks) == 0 {
		k.endFinisher(f)
	} else if changed {
		k.save()
	}
	return !f.ended
}

// giveOrder sends the next task, or else asks for a report. The descriptors are
// copied, since the finisher may be ended and its tasks dropped at any moment.
func (k *keeper) giveOrder(ctx context.Context, f *finisherProcess, s *session) (next *task, over bool, err error) {
	var order control.FinishOrder
	var memory []int
	k.mu.Lock()
	if len(f.tasks) > 0 {
		next, order = f.tasks[0], f.tasks[0].order
		memory, err = duplicate(next.memory)
	}
	k.mu.Unlock()
	defer unixmsg.CloseAll(memory)
	select {
	case <-s.ended:
		return nil, true, nil
	default:
	}
	if next == nil && ctx.Err() != nil || err != nil {
		return nil, true, err
	}
	if token := f.tenant.Token; next == nil && k.folder.HasLostFinisher(token) {
		// If this fails, it is tried again after the next report.
		if files, err := k.folder.ListenForFinisher(token); err == nil {
			defer files.Close()
			order.Listen = true
			return nil, false, s.Send(control.Reply{Finish: &order}, int(files.Socket.Fd()), int(files.Name.Fd()))
		}
	}
	return next, false, s.Send(control.Reply{Finish: &order}, memory...)
}
