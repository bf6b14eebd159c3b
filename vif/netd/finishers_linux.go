package netd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/finisher"
	"github.com/duet/duet/vif/netd/internal/folder"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

const (
	// maxTasks bounds the dead programs whose memory waits for one finisher.
	maxTasks = registry.MaxAppsPerUser
	// reportTimeout is how long a finisher may be silent before it is given up.
	reportTimeout = 30 * time.Second
)

var errMustReattach = errors.New("it needs new rings")

// finishers starts a finisher process for a dead program's streams, gives it its orders, and frees its ports as the streams end.
type finishers struct {
	*common
	registry    *registry.Registry
	portmap     *portmap.Map
	sessions    sessionTable
	folder      *folder.Folder
	state       *stateFile
	network     *network
	forwarders  *forwarders
	direct      *directLinks
	tenants     *tenants
	programPath string

	byTenant  map[*registry.Tenant]*finisherProcess
	running   sync.WaitGroup     // There is a goroutine for each finisher.
	restored  []*finisherProcess // The last keeper's finishers, until resume serves them.
	inherited []*finisherProcess // Those for the streams of the link's last user, until startInherited starts them.
}

// A finisherProcess is the keeper's record of one finisher. A finisher is a tenant, and is trusted no more than a
// program is. The keeper's lock guards it.
type finisherProcess struct {
	tenant  *registry.Tenant
	process *os.Process // It is nil unless this keeper started the process.
	session *session
	// assigned counts the session's orders to adopt, where the finisher can see it. It is nil without a session.
	assigned *atomic.Uint32
	streams  int
	tasks    []*task // The first may have been sent already.
	wake     chan struct{}
	ended    bool
}

// A task is an order that a finisher has yet to carry out.
type task struct {
	order control.FinishOrder
	// memory is sent with an order to adopt, and received for an order to hand over.
	memory []int
	done   chan struct{}
}

func newFinisherProcess(t *registry.Tenant) *finisherProcess {
	return &finisherProcess{tenant: t, wake: make(chan struct{}, 1)}
}

func (f *finisherProcess) assign(order control.FinishOrder, memory []int) *task {
	t := &task{order: order, memory: memory, done: make(chan struct{})}
	f.tasks = append(f.tasks, t)
	f.countAdoption(t)
	notify.Send(f.wake)
	return t
}

func (f *finisherProcess) countAdoption(t *task) {
	if t.order.Adopt != nil && f.assigned != nil {
		f.assigned.Add(1)
	}
}

// takeOver passes a dead tenant's streams and ports to a finisher. If it reports false, the caller must evict the
// tenant.
func (fs *finishers) takeOver(ctx context.Context, dead *registry.Tenant) bool {
	if len(fs.tenants.memories[dead]) == 0 || len(fs.config.FinisherArgs) == 0 || ctx.Err() != nil {
		return false
	}
	order := control.FinishOrder{Adopt: dead.TCPPorts()}
	if order.Adopt == nil {
		return false
	}
	fs.direct.endLease(dead)
	switch f := fs.byTenant[fs.registry.FinisherFor(dead)]; {
	case f != nil && len(f.tasks) < maxTasks:
		f.assign(order, fs.tenants.takeMemory(dead)) // This must come before the first of the dead program's frames can reach the finisher.
		fs.registry.Merge(dead, f.tenant)
	case f == nil && fs.registry.MakeFinisher(dead):
		f = newFinisherProcess(dead)
		f.assign(order, fs.tenants.takeMemory(dead))
		fs.byTenant[dead] = f
		fs.running.Go(func() { fs.run(ctx, f) })
	default:
		fs.log.Warn("too many dead programs have streams to finish, so this one's are lost", "name", dead.Name, "uid", dead.UID)
		return false
	}
	return true
}

// resume connects to the finishers that the last keeper left.
func (fs *finishers) resume(ctx context.Context) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.restored {
		fs.running.Go(func() { fs.supervise(ctx, f, nil) })
	}
	fs.restored = nil
}

func (fs *finishers) run(ctx context.Context, f *finisherProcess) {
	files, err := fs.folder.ListenForFinisher(f.tenant.Token)
	if err != nil {
		fs.stopSupervising(ctx, f, err)
		return
	}
	defer files.Close()
	fs.supervise(ctx, f, func() error {
		defer files.Close() // With the socket still open here, the keeper would not notice the process's death.
		args := append([]string{fs.programPath}, fs.config.FinisherArgs...)
		process, err := finisher.Command{Args: args, UID: f.tenant.UID, Socket: files.Socket, SocketName: files.Name}.Start()
		if err != nil {
			return fmt.Errorf("start it: %w", err)
		}
		fs.mu.Lock()
		defer fs.mu.Unlock()
		f.process, f.tenant.PID = process, process.Pid
		if !f.ended {
			fs.state.save()
		}
		return nil
	})
}

// supervise serves a finisher until it has ended. If start is set, it is called once the rings are in place, so that
// frames wait there while the process starts.
func (fs *finishers) supervise(ctx context.Context, f *finisherProcess, start func() error) {
	err := fs.serve(ctx, f, start)
	for errors.Is(err, errMustReattach) {
		err = fs.serve(ctx, f, nil)
	}
	fs.stopSupervising(ctx, f, err)
}

// stopSupervising ends a finisher and its process. If this keeper is stopping, it leaves the finisher for the next.
func (fs *finishers) stopSupervising(ctx context.Context, f *finisherProcess, cause error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if ctx.Err() != nil && !f.ended {
		f.dropTasks()
		return
	}
	if cause != nil && !f.ended {
		fs.log.Error("a finisher has failed, and its streams are lost", "name", f.tenant.Name, "pid", f.tenant.PID, "cause", cause)
	}
	fs.end(f)
	fs.folder.RemoveFinisher(f.tenant.Token)
	if f.process != nil {
		_ = f.process.Kill()
	}
}

// end frees all that a finisher holds. The finisher's goroutine then kills the process.
func (fs *finishers) end(f *finisherProcess) {
	if f.ended {
		return
	}
	f.ended = true
	f.dropTasks()
	fs.detach(f)
	delete(fs.byTenant, f.tenant)
	fs.tenants.evict(f.tenant)
	fs.state.save()
	notify.Send(f.wake)
}

func (f *finisherProcess) dropTasks() {
	for _, t := range f.tasks {
		unixmsg.CloseAll(t.memory)
		t.memory = nil
		close(t.done)
	}
	f.tasks = nil
}

func (fs *finishers) detach(f *finisherProcess) {
	if s := f.session; s != nil {
		f.session, f.assigned = nil, nil
		s.forceReattach()
		close(s.ended)
		delete(fs.sessions, f.tenant.Slot)
		fs.portmap.Retire(f.tenant.Slot)
		fs.forwarders.updateAll()
	}
}

// serve is one session with a finisher, in which the keeper answers each report with an order.
func (fs *finishers) serve(ctx context.Context, f *finisherProcess, start func() error) (err error) {
	conn, err := fs.folder.DialFinisher(f.tenant.Token)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A keeper that is stopping still has a short while to pass on the dead programs' memory that it holds.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(orderTimeout, func() { _ = conn.Close() }) })()
	fs.mu.Lock()
	loops := fs.network.loops
	fs.mu.Unlock()
	rings, err := newRings(loops)
	if err != nil {
		return err
	}
	defer unixmsg.CloseAll(rings.netd)
	counter, counterFd, err := newSharedReadOnly("duet-assigned", control.CounterSize)
	if err != nil {
		unixmsg.CloseAll(rings.theirs)
		return err
	}
	defer func() { _, _ = unix.Munmap(counter), unix.Close(counterFd) }()
	s := newSession(caller{Conn: callerConn(conn), Peer: peercred.Peer{UID: f.tenant.UID, GID: f.tenant.GID}}, rings, loops)
	welcome, attached := fs.attach(f, s, control.CounterIn(counter))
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
		go fs.network.sendUpdates(s)
		err = fs.converse(ctx, f, s)
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if s.mustReattach && !f.ended && ctx.Err() == nil && errors.Is(err, os.ErrDeadlineExceeded) {
		err = errMustReattach
	}
	fs.detach(f)
	return err
}

func (fs *finishers) attach(f *finisherProcess, s *session, assigned *atomic.Uint32) (welcome control.Reply, attached bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f.ended {
		return welcome, false
	}
	f.session, f.assigned, welcome = s, assigned, fs.tenants.welcome(s, f.tenant)
	for _, t := range f.tasks {
		f.countAdoption(t)
	}
	if s.loops != fs.network.loops {
		s.forceReattach()
	}
	fs.forwarders.updateAll()
	return welcome, true
}

// converse reads reports and sends orders. It returns nil once the finisher has ended, or a stopping keeper has
// nothing more to tell it.
func (fs *finishers) converse(ctx context.Context, f *finisherProcess, s *session) error {
	var current *task
	for {
		fs.mu.Lock()
		if !s.mustReattach {
			_ = s.SetReadDeadline(time.Now().Add(reportTimeout))
		}
		fs.mu.Unlock()
		request, memory, err := s.next()
		if err == nil && (request.Op != control.OpReport || request.Report == nil) {
			unixmsg.CloseAll(memory)
			err = unknownOp(request.Op)
		}
		if err != nil {
			return err
		}
		if fs.handleReport(f, current, request.Report, memory) {
			select {
			case <-f.wake:
			case <-time.After(heartbeat):
			case <-ctx.Done():
			}
		}
		var over bool
		if current, over, err = fs.sendOrder(ctx, f, s); over || err != nil {
			return err
		}
	}
}

// handleReport takes a report, which completes the task done if that is set. It reports whether the finisher is still
// at work and has no further task.
func (fs *finishers) handleReport(f *finisherProcess, done *task, report *control.FinishReport, memory []int) (idle bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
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
		fs.log.Warn("cannot finish a dead program's streams", "name", t.Name, "uid", t.UID, "cause", printableText(report.Failure, 512))
	}
	if done != nil {
		unixmsg.CloseAll(done.memory)
		done.memory, f.tasks = memory, f.tasks[1:]
		close(done.done)
	}
	f.streams = report.Streams
	if len(f.tasks) > 0 && !handedOver { // The report leaves out the ports of streams that have yet to be adopted.
		return false
	}
	changed := fs.registry.Trim(t, report.Ports.Has)
	if handedOver || report.Streams <= 0 || !t.Addr.IsValid() && len(t.Ports)+len(t.Blocks) == 0 {
		fs.end(f)
	} else if changed {
		fs.state.save()
	}
	return !f.ended
}

// sendOrder sends the next task, or else just asks for a report. It copies the descriptors, because the finisher may
// be ended and its tasks dropped at any moment.
func (fs *finishers) sendOrder(ctx context.Context, f *finisherProcess, s *session) (next *task, over bool, err error) {
	var order control.FinishOrder
	var memory []int
	fs.mu.Lock()
	if len(f.tasks) > 0 {
		next, order = f.tasks[0], f.tasks[0].order
		memory, err = duplicate(next.memory)
	}
	fs.mu.Unlock()
	defer unixmsg.CloseAll(memory)
	select {
	case <-s.ended:
		return nil, true, nil
	default:
	}
	if next == nil && ctx.Err() != nil || err != nil {
		return nil, true, err
	}
	if token := f.tenant.Token; next == nil && fs.folder.HasLostFinisher(token) {
		// If this fails, it is tried again after the next report.
		if files, err := fs.folder.ListenForFinisher(token); err == nil {
			defer files.Close()
			order.Listen = true
			return nil, false, s.Send(control.Reply{Finish: &order}, int(files.Socket.Fd()), int(files.Name.Fd()))
		}
	}
	return next, false, s.Send(control.Reply{Finish: &order}, memory...)
}

func duplicate(descriptors []int) ([]int, error) {
	copies, err := handover.DuplicateAll(descriptors)
	if err != nil {
		return nil, fmt.Errorf("%w; raise netd's limit on open files", err)
	}
	return copies, nil
}
